// What holds up a rank that others wait for: its main thread, or the worker or thread that this waits for.
#pragma once

#include "analyzer/activity.hpp"

namespace doctor {

struct Cause {
  std::string state;  // of the rank, for its line of the report
  std::optional<Frame> location;
  std::string account;  // completes "Rank 1 is ..."
  std::string advice;   // empty where no rule fits
  std::string pattern;
};

// Empty unless the rank has a fresh inspection.
std::optional<Cause> find_cause(const Rank* rank);

// Whether the thread is in a child process that the rank may be waiting for.
bool is_awaited_child(const std::vector<Activity>& activities, const Activity& other);

}  // namespace doctor
