// Saves whole tensors under Hugging Face's names, so that any layout of ranks can resume from them.
// Every rank calls these, and rank 0 writes, with one tensor in memory at a time.
#pragma once

#include "trainer/loop/optimizer.hpp"

namespace doctor::train {

struct Saver {
  const Plan& plan;
  const Mesh& mesh;
  const Strategy& strategy;
  const Optimizer& optimizer;

  // The model, or with LoRA its adapter.
  void save_model(const std::filesystem::path& folder) const;
  // It takes its name only when it is whole.
  void save_checkpoint(std::int64_t step) const;
  // An adapter is of no use without these, if they came from the seed.
  void save_frozen_weights() const;
  void save_logits(const at::Tensor& tokens, const at::Tensor& logits) const;
};

}  // namespace doctor::train
