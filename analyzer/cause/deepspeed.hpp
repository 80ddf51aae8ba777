// Mismatches in DeepSpeed's own collectives, whose buckets hide the module that the ranks differ in.
#pragma once

#include "analyzer/finding.hpp"
#include "analyzer/job.hpp"

namespace doctor {

// For a mismatch that no other rule explains.
void explain_by_deepspeed(const Job& job, Finding& finding);

}  // namespace doctor
