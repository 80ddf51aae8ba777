// Why the copies of a parameter came to differ.
#pragma once

#include "analyzer/finding.hpp"
#include "analyzer/replicas.hpp"

namespace doctor {

// The ranks that took steps without DDP just then, unless all did. Their later samples are set beside the
// wrong ones of the others, so nothing shows whether they put the weights back.
std::vector<int> stepped_alone(const Drift& drift);

void explain_drift(const Drift& drift, Finding& finding);

}  // namespace doctor
