// Who waits for whom.
//
// An edge needs two facts: a rank is held by an operation, and another rank has not issued its part of
// that operation. The first is *observed* when a thread is inside wait(). It is only *presumed* when
// the waiting happens where we cannot see it, on a future or a device stream. The second comes from the
// counters, and is absence, so it holds only as of the last look at that rank.
//
// Most operations need every absent member. A receive from anyone needs just one, and a rooted
// collective may be able to finish without some, so those are stuck only if all of the absent are.
//
// Where devices report their progress there is a finer graph, for suspicions only. A rank is held by what
// its device is running, and a member on whose device that is still queued is as good as absent.
//
// A rank that others wait for, and that waits for nothing itself, is a root. Where there is no root
// there is a cycle, or an operation that everyone has issued and that does not finish.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "analyzer/fate.hpp"

namespace doctor {

// Shared by all the ranks that wait in one collective, which keeps the graph linear in their number.
struct Need {
  std::vector<int> absent;
  bool any_will_do = false;
  bool uncertain = false;                  // someone's count is unknown, so `absent` may be too short
  std::map<int, const Operation*> queued;  // those of the absent whose host has issued it, and what it issued
};

struct Wait {
  const Operation* operation = nullptr;
  std::shared_ptr<const Need> need;
  bool observed = false;  // by the only thread that issues operations, with no timeout of its own
  bool failed = false;
};

// The waits of each rank that has any, oldest first.
using Waits = std::map<int, std::vector<Wait>>;

Waits find_waits(const Job& job, const Fates& fates);
Waits find_waits_on_devices(const Job& job, const Fates& fates);

// The ranks that wait, directly or through others, for any of `targets`.
std::vector<int> ranks_waiting_for(const Waits& waits, const std::vector<int>& targets);

// The largest subset of `ranks` in which each is held by another.
std::set<int> stuck_among(const Waits& waits, std::set<int> ranks);

// The wait that best shows why a rank is held.
const Wait& main_wait(const std::vector<Wait>& waits);

}  // namespace doctor
