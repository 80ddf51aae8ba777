// A step in which one side ran more micro-batches than the other, and each of them communicated.
#pragma once

#include "analyzer/cause/statements.hpp"
#include "analyzer/finding.hpp"

namespace doctor {

// The paths are at the first collective that the sides issued in different steps. Returns whether it applies.
bool explain_by_microbatches(const Path& first, const Path& second, Finding& finding);

}  // namespace doctor
