// Exceptions that have not ended their rank.
#pragma once

#include "analyzer/finding.hpp"
#include "analyzer/job.hpp"

namespace doctor {

// Puts the finding down to an exception, if some of its ranks, and not all, issued their operation while
// they were handling one, or dying of one.
void explain_by_a_handler(const Job& job, Finding& finding);

// A sentence on the culprit's latest thread to die of an exception, if one has.
std::vector<std::string> dead_threads(const Job& job, const Finding& finding);

}  // namespace doctor
