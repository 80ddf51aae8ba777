// A job that nothing of ours watched, while its dumps and logs are being put together.
#pragma once

#include <map>
#include <span>

#include "analyzer/model.hpp"

namespace doctor {

constexpr int kMaxRanks = 1 << 17;
constexpr GroupKey kDefaultGroup = 1;

struct UntracedJob {
  std::map<int, Rank> ranks;
  int size = 1;  // at least
  bool size_known = false;
  std::vector<GroupKey> aliases;  // of the default group, for what is numbered apart from its collectives
  Evidence rest;                  // all but the ranks

  // Adds it if it is new, as a rank of which nothing is known.
  Rank& rank(int number);
  Evidence finish() &&;
};

// One that the rank waits in.
void add_wait(Rank& rank, const Operation& op);

// `frames` are innermost first.
std::shared_ptr<const Stack> stack_from(std::span<const Frame> frames);

}  // namespace doctor
