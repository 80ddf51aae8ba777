// Why ranks came to wait in a cycle, when it is not the order of their groups or messages.
#pragma once

#include "analyzer/diagnose/situation.hpp"

namespace doctor {

// For a collective that stands under a test of the rank, and paired with the wrong one steps before the job
// blocked. It names the culprits, unless the finding names others. Returns whether it applies.
bool explain_by_a_slip(const Situation& situation, const std::vector<int>& cycle, Finding& finding);

// For culprits that are needed in a collective of each step, which stands under a condition, or which
// they have gone past. Returns whether it applies.
bool explain_by_a_condition(const Situation& situation, const std::vector<int>& cycle, Finding& finding);

// For culprits that have come to a collective, while the ranks that it needs go on training in another group,
// or with messages. DeepSpeed, for one, reduces gradients in a copy of the default group.
bool explain_by_a_detour(const Situation& situation, Finding& finding);

// For ranks that came to a collective early because they had dropped a batch. It settles a tie of two ranks.
bool explain_by_a_drop(const Situation& situation, const std::vector<int>& cycle, Finding& finding);

// For a collective that is not in each step, as a periodic metric is, while the ranks that it needs go on
// training. It applies only while the finding has no other cause, and settles a tie if those ranks are fewer.
void explain_by_a_rare_collective(const Situation& situation, const std::vector<int>& cycle,
                                  Finding& finding);

// For a cycle of two sides, where rank 0's is under a test of the rank and the other's is not. A call that is
// for all ranks but 0 more often has its twin further down, which is a fault of order.
void explain_by_a_test_for_rank_0(const Situation& situation, const std::vector<int>& cycle,
                                  Finding& finding);

}  // namespace doctor
