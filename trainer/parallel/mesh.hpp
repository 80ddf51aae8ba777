#pragma once

#include "trainer/parallel/group.hpp"
#include "trainer/plan/options.hpp"

namespace doctor::train {

// Neighbouring ranks form a tensor group, which splits each layer and sees one batch. Ranks that hold
// the same part of the layers form a data group.
struct Mesh {
  c10::Device device;
  Group world;
  Group data;
  std::optional<Group> tensor;

  [[nodiscard]] int tensor_rank() const { return tensor ? tensor->rank() : 0; }
  [[nodiscard]] int tensor_size() const { return tensor ? tensor->size() : 1; }
};

// Takes a GPU if there is one, and meets the other ranks.
Mesh join_mesh(const Options& options, const Placement& placement);

}  // namespace doctor::train
