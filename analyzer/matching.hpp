// Lines up what the members of each group issued, position by position.
#pragma once

#include <vector>

#include "analyzer/job.hpp"
#include "analyzer/routine.hpp"

namespace doctor {

// Operations that met at one position and are not compatible.
struct Conflict {
  const Group* group = nullptr;
  std::uint64_t position = 0;
  std::vector<Suspect> parties;  // every member whose operation we have, or a sender and its receiver
  // Indices into `parties`. Those that agree are one camp, the largest first. In an all_to_all the
  // parties agree on all but some pairs' sizes, and those pairs are listed instead.
  std::vector<std::vector<std::size_t>> camps;
  std::vector<std::pair<std::size_t, std::size_t>> pairs;  // sender, receiver
  bool completes = false;                                  // the disagreement changes only the result
};

// For each sequence of operations, the first conflict that it got past and the first that it did not.
std::vector<Conflict> find_conflicts(const Job& job);

}  // namespace doctor
