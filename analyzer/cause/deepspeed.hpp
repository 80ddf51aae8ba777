// Mismatches in DeepSpeed's own collectives, whose buckets hide the module that the ranks differ in.
#pragma once

#include "analyzer/finding.hpp"
#include "analyzer/job.hpp"

namespace doctor {

// What ZeRO-3 saw of the modules outranks what other rules infer from its collectives.
void explain_by_deepspeed(const Job& job, Finding& finding);

}  // namespace doctor
