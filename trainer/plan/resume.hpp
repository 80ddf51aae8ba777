// What a checkpoint says about its run, and what a run takes from a checkpoint.
#pragma once

#include <array>

#include "trainer/plan/plan.hpp"

namespace doctor::train {

// AdamW's two moments are stored under a parameter's name with these endings.
inline constexpr std::array kMomentNames{".exp_avg", ".exp_avg_sq"};
constexpr const char* kOptimizerFile = "optimizer.safetensors";

inline const char* weights_file(const Options& options) {
  return options.lora_rank > 0 ? "adapter_model.safetensors" : "model.safetensors";
}

void write_trainer_state(const std::filesystem::path& checkpoint, const Plan& plan, std::int64_t step);

// Puts the checkpoint's step, weights and optimizer state into the plan. Throws Refusal.
void resume_if_asked(Plan& plan, Notes& notes);

}  // namespace doctor::train
