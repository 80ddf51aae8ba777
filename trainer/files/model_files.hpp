// The files that transformers and peft need beside the weights.
#pragma once

#include "trainer/plan/plan.hpp"

namespace doctor::train {

// Where a new model that is trained with LoRA keeps its frozen weights.
inline std::filesystem::path base_model_folder(const Options& options) {
  return options.model_id.empty() ? options.output_dir / "base" : options.model_id;
}

void write_model_config(const std::filesystem::path& folder, const Plan& plan);

// The configuration of the model or of its adapter, and a copy of the tokenizer.
void write_model_files(const std::filesystem::path& folder, const Plan& plan);

}  // namespace doctor::train
