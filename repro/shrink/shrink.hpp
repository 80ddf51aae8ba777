// The smallest program that shows a finding. The analyzer is the judge: each candidate is rehearsed, and the
// first is taken that gets a finding of the same kind, which names those of the culprits that are in it.
#pragma once

#include "analyzer/finding.hpp"
#include "repro/shrink/program.hpp"

namespace doctor {

// Empty if the finding is not about operations, or the evidence does not show them.
std::optional<Program> shrink(const Evidence& evidence, const Finding& finding);

}  // namespace doctor
