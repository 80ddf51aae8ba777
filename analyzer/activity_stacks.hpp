#pragma once

#include "analyzer/diagnose/situation.hpp"

namespace doctor {

// Adds the stacks of `suspects`, then the main thread's of each of the finding's other waiting ranks.
// Each is cut down to what a reader needs, and those that are then alike appear once.
void add_stacks(const Situation& situation, const std::vector<int>& suspects, Finding& finding);

}  // namespace doctor
