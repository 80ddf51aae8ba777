#pragma once

#include "analyzer/diagnose/situation.hpp"

namespace doctor {

// Adds what the layers below the job say of a fault: NVML, CUPTI and, when no rank is to blame, NCCL's RAS
// status and the settings in which ranks differ. A clue never changes who is named.
void add_clues(const Situation& situation, Finding& finding);

}  // namespace doctor
