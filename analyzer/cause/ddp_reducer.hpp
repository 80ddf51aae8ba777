// The two ways in which DistributedDataParallel's reducer brings a job down: it waits for a gradient that
// never comes, or it gets one twice.
#pragma once

#include "analyzer/finding.hpp"
#include "analyzer/job.hpp"

namespace doctor {

// Rewrites a finding about a hang or a crash, if the reducer is its cause.
void explain_by_reducer(const Job& job, Finding& finding);

}  // namespace doctor
