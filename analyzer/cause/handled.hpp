// Exceptions that did not end their rank.
#pragma once

#include "analyzer/diagnose/situation.hpp"

namespace doctor {

// Puts the finding down to an exception, if some of its ranks, and not all, issued their operation while
// they were handling one.
void explain_by_a_handler(const Situation& situation, Finding& finding);

// A sentence on the culprit's latest thread to die of an exception, if one has.
std::vector<std::string> dead_threads(const Job& job, const Finding& finding);

}  // namespace doctor
