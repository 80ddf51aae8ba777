// Ranks that are at one line, and have parted all the same.
#pragma once

#include "analyzer/cause/statements.hpp"
#include "analyzer/finding.hpp"

namespace doctor {

// The line runs for each gradient or metric, and the sides are at different ones.
void explain_by_items(const Path& own, const Path& other, const Sources& sources, Finding& finding);

// One side is a step ahead, as its last backward left out the reduction that the other is in.
void explain_by_an_empty_backward(const Path& own, const Path& other, Finding& finding);

}  // namespace doctor
