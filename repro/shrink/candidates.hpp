#pragma once

#include "analyzer/diagnose/situation.hpp"
#include "repro/shrink/program.hpp"

namespace doctor {

// Programs that may show the finding, those with fewer ranks and fewer turns first.
std::vector<Program> candidates_for(const Situation& situation, const Finding& finding);

}  // namespace doctor
