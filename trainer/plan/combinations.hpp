#pragma once

#include "trainer/model/config.hpp"
#include "trainer/plan/options.hpp"
#include "trainer/plan/refusal.hpp"

namespace doctor::train {

// Refuses flags that do not go together, settles the defaults that depend on others, and notes each
// value that will not be honoured as it stands.
void settle_flags(Options& options, const ModelConfig& model, int ranks, Notes& notes);

}  // namespace doctor::train
