#pragma once

#include <optional>

#include "trainer/plan/options.hpp"

namespace doctor::train {

// Returns nothing if it has printed the help. Throws Refusal.
std::optional<Options> parse_flags(int count, char** arguments);

}  // namespace doctor::train
