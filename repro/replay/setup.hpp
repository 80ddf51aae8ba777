// From a recording and the user's flags to what is to be run.
#pragma once

#include "repro/replay/course.hpp"

namespace doctor {

struct ReplayOptions {
  std::vector<std::string> command;  // in place of the recorded one
  std::filesystem::path out;
  std::optional<Duration> stall_timeout;
  bool confirmed = false;
  bool from_checkpoint = false;
  bool breaking = false;
  bool own_seeds = false;
};

struct Setup {
  std::vector<std::string> command;
  std::vector<std::string> shown_command;  // with its secrets withheld
  std::filesystem::path folder;
  Variables variables;  // to set
  std::vector<Seed> seeds;
  std::uint64_t first_step = 0;
  std::vector<std::string> notes;
};

// Throws UnusableInput.
Setup set_up_replay(const Course& recorded, const ReplayOptions& options);

// All that the dump would have us run and set, for the user to agree to.
std::string setup_text(const Course& recorded, const Setup& setup);

}  // namespace doctor
