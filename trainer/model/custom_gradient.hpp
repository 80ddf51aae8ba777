#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

namespace doctor::train {

using Tensors = std::vector<at::Tensor>;
using Forward = std::function<at::Tensor(const at::Tensor&)>;

// One node in the autograd graph. `outputs` runs at once, unrecorded. In backward, `gradients` gets one
// for each output, and returns one, which may be undefined, for each input.
Tensors with_gradient(const Tensors& inputs, const std::function<Tensors()>& outputs,
                      std::function<Tensors(const Tensors&)> gradients);

// Keeps only the input, and runs `forward` again in a backward of its own, as PyTorch's reentrant
// checkpoint does.
at::Tensor recomputed(const at::Tensor& input, const Forward& forward);

}  // namespace doctor::train
