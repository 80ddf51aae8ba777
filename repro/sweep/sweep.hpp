#pragma once

#include "repro/sweep/trial.hpp"

namespace doctor {

struct SweepOptions {
  std::uint32_t first = 0;
  std::uint32_t last = 0;
  std::vector<std::string> command;
  std::filesystem::path out;
  double stall_timeout = 0;  // seconds
};

struct Sweep {
  std::vector<Trial> trials;
  bool interrupted = false;
};

// Runs the command with each seed in turn, under a `run` of its own, and tells of its progress. Throws
// UnusableInput if the first run shows that the command does not start a job.
Sweep sweep(const SweepOptions& options);

}  // namespace doctor
