// The ledger of seeds, which the job's Pythons keep among the rings. A line has a Seed's fields, between
// tabs. tracer/python/nccl_doctor_tracer/entropy.py says where they come from.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace doctor {

struct Seed {
  std::string process;    // "rank 2" or "main", then "/N" for each fork or spawn
  std::string how;        // "given" by the job, or "drawn"
  std::string generator;  // "python", "numpy", "torch", or "process" for the secret that the rest derive from
  int call = 0;
  std::string value;
  std::string replaced;  // what the job gave, if a replay put the recorded value in its place

  bool operator==(const Seed&) const = default;
  // Whether its fields are what the ledger can hold.
  [[nodiscard]] bool is_sound() const;
};

// Readies the folder for a job, which will use the `recorded` seeds. Throws std::system_error.
void open_ledger(const std::filesystem::path& rings, const std::vector<Seed>& recorded);
std::uintmax_t ledger_size(const std::filesystem::path& rings);
std::vector<Seed> read_ledger(const std::filesystem::path& rings);

}  // namespace doctor
