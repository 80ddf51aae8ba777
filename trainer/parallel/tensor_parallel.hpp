// Megatron's two operations. Between them, each rank of a tensor group computes a part of a sum.
#pragma once

#include "trainer/parallel/mesh.hpp"

namespace doctor::train {

// For a tensor that is alike on every rank and goes into the parts: backward sums its gradient.
at::Tensor enter_parts(const Mesh& mesh, const at::Tensor& tensor, const std::string& module);

at::Tensor sum_parts(const Mesh& mesh, const at::Tensor& part, const std::string& module);

}  // namespace doctor::train
