#pragma once

#include "trainer/launch/placement.hpp"
#include "trainer/plan/plan.hpp"

namespace doctor::train {

// One rank, from joining the job to saving the model. Returns the exit status.
int train_rank(const Plan& plan, const Placement& placement);

}  // namespace doctor::train
