#include "trainer/loop/optimizer.hpp"

#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include "trainer/model/weights.hpp"
#include "trainer/plan/resume.hpp"

namespace doctor::train {

Optimizer::Optimizer(const Plan& plan, const Mesh& mesh, const std::vector<Slice>& slices)
    : options_(plan.options) {
  for (const Slice& slice : slices) {
    Entry& entry = entries_.emplace_back(Entry{slice});
    for (std::size_t i = 0; i < entry.moments.size(); ++i) {
      const auto stored = plan.stored.find(slice.parameter->stored + kMomentNames[i]);
      if (stored == plan.stored.end()) continue;
      const at::Tensor local = local_part(mesh, *slice.parameter, load_tensor(stored->second));
      entry.moments[i] = at::zeros_like(slice.value);
      entry.moments[i].view(-1).copy_(local.flatten().narrow(0, slice.offset, slice.value.numel()));
    }
  }
}

void Optimizer::step(std::int64_t number, double learning_rate, double scale) {
  const at::NoGradGuard no_grad;
  // As in transformers, the norms' weights do not decay.
  for (const bool decays : {true, false}) {
    Tensors values;
    Tensors gradients;
    std::array<Tensors, 2> moments;
    for (auto& [slice, own] : entries_) {
      if ((slice.parameter->shape.size() > 1) != decays || !slice.value.grad().defined()) continue;
      if (!own[0].defined()) own = {at::zeros_like(slice.value), at::zeros_like(slice.value)};
      if (slice.value.numel() == 0) continue;
      values.push_back(slice.value);
      gradients.push_back(slice.value.grad());
      for (std::size_t i = 0; i < own.size(); ++i) moments[i].push_back(own[i]);
    }
    if (values.empty()) continue;
    if (scale != 1) at::_foreach_mul_(gradients, scale);
    const Tensors numbers(values.size(), at::full({}, number, values[0].options()));
    at::_fused_adamw_(values, gradients, moments[0], moments[1], {}, numbers, learning_rate,
                      options_.adam_beta1, options_.adam_beta2, decays ? options_.weight_decay : 0,
                      options_.adam_epsilon,
                      /*amsgrad=*/false, /*maximize=*/false);
  }
}

at::Tensor squared_norm_share(const Strategy& strategy, const Mesh& mesh) {
  Tensors gradients;
  for (const Slice& slice : strategy.slices()) {
    const bool first_copy = (strategy.sharded() || mesh.data.rank() == 0) &&
                            (slice.parameter->split != Split::none || mesh.tensor_rank() == 0);
    if (first_copy && slice.value.numel() > 0) gradients.push_back(slice.value.grad());
  }
  if (gradients.empty()) return at::zeros({}, at::device(mesh.device).dtype(at::kDouble));
  return at::stack(at::_foreach_norm(gradients)).to(mesh.device, at::kDouble).square().sum();
}

std::int64_t state_bytes(const Strategy& strategy, const Optimizer& optimizer) {
  Tensors tensors = strategy.state();
  for (const auto& entry : optimizer.entries())
    tensors.insert(tensors.end(), entry.moments.begin(), entry.moments.end());
  std::set<const c10::StorageImpl*> counted;
  std::size_t bytes = 0;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.defined() && counted.insert(tensor.storage().unsafeGetStorageImpl()).second)
      bytes += tensor.storage().nbytes();
  }
  return static_cast<std::int64_t>(bytes);
}

}  // namespace doctor::train
