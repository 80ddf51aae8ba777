#pragma once

#include <array>

#include "trainer/parallel/strategy.hpp"

namespace doctor::train {

// AdamW over this rank's slices. As with PyTorch's, one that has no gradient is left alone.
class Optimizer {
 public:
  struct Entry {
    Slice slice;
    std::array<at::Tensor, 2> moments;  // undefined until it has had a gradient
  };

  // Takes up the plan's stored moments, if it has any.
  Optimizer(const Plan& plan, const Mesh& mesh, const std::vector<Slice>& slices);

  // `number` counts from 1. The gradients are multiplied by `scale` first.
  void step(std::int64_t number, double learning_rate, double scale);

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

 private:
  const Options& options_;
  std::vector<Entry> entries_;
};

// This rank's share of the gradients' squared norm, such that the sum over all ranks counts each element
// once.
at::Tensor squared_norm_share(const Strategy& strategy, const Mesh& mesh);

// The memory that this rank's weights, gradients and moments take between steps.
std::int64_t state_bytes(const Strategy& strategy, const Optimizer& optimizer);

}  // namespace doctor::train
