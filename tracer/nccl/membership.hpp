// How a process that uses NCCL comes to be a rank of a job, and a member of its groups.
//
// A communicator tells a process its size and the process's place in it, but not who the others are. So
// each member records its own place under the communicator's identity, and the analyzer puts them together.
#pragma once

#include <atomic>
#include <cstdint>

namespace doctor::nccl {

struct Communicator {
  std::uint64_t identity = 0;  // the same on every member
  int rank = 0;
  int size = 0;
  std::uint32_t group = 0;           // its entry, or zero if its operations are not ours to record
  std::atomic<bool> of_c10d{false};  // so the c10d layer has recorded them
  std::atomic<bool> ended{false};

  [[nodiscard]] bool is_ours() const;
};

// Fills in `group`. The first call makes the process a rank, unless the c10d layer has.
void declare(Communicator& communicator, const char* name);
void declare_end(Communicator& communicator);

// Records the versions, the GPU and the NCCL_* variables, as far as they are known by now.
void record_settings(const void* code_in_nccl);

}  // namespace doctor::nccl
