#pragma once

#include <optional>
#include <string>

namespace doctor::train {

// Which rank of which job this process is, and where it meets the others.
struct Placement {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int local_size = 1;
  int attempt = 0;
  bool will_restart = false;
  std::string address;  // of the store; empty if they meet in a file
  int port = 0;
  bool launcher_has_store = false;
  std::string file;
  std::string job;  // the same on every rank, and different for each job

  [[nodiscard]] bool one_host() const { return local_size == size; }
};

// From the variables of torchrun, Open MPI, MPICH or srun, if one of them started this process. Throws
// Refusal.
std::optional<Placement> placement_from_launcher();

}  // namespace doctor::train
