#pragma once

#include "trainer/plan/options.hpp"

namespace doctor::train {

// Does what --fault asks, if this is the rank and it has completed that many steps.
void inject_fault(const Options& options, int rank, std::int64_t steps_done);

}  // namespace doctor::train
