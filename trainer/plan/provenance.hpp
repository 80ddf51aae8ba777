// What `replay` and `sweep` need of the trainer: to steer it under any launcher, and to know what it ran on.
#pragma once

#include <map>

#include "trainer/plan/plan.hpp"

namespace doctor::train {

// NCCL_DOCTOR_SEED, NCCL_DOCTOR_OUTPUT and NCCL_DOCTOR_CHECKPOINT take the place of the flags.
void obey_variables(Options& options, Notes& notes);

// Digests of the data, the configuration and the weights of --model_id, and where the run starts and ends up.
std::map<std::string, std::string> provenance_of(const Plan& plan);

// Every step at first, then 64 in each doubling, so that a run of any length records some hundreds.
bool records_loss(std::int64_t step);

}  // namespace doctor::train
