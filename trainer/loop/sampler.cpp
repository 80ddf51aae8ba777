#include "trainer/loop/sampler.hpp"

#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>

#include <bit>
#include <cstdlib>

#include "tracer/interface.hpp"

namespace doctor::train {
namespace {

constexpr std::uint32_t kLongestPeriod = 512;
constexpr auto kValues = static_cast<std::int64_t>(kSampledValues);

bool is_sampling() {
  const char* setting = std::getenv("NCCL_DOCTOR_FINGERPRINTS");
  return nccl_doctor_is_open() && (setting == nullptr || std::string_view(setting) != "off");
}

}  // namespace

Sampler::Sampler(const Optimizer& optimizer, const Strategy& strategy, const Mesh& mesh, trace::Site site) {
  if (!is_sampling()) return;
  const auto phase = trace::Scope::phase("setup", site);
  const trace::Members data_group{mesh.tensor_rank(), mesh.data.size(), mesh.tensor_size()};
  for (const auto& [slice, moments] : optimizer.entries()) {
    const std::int64_t elements = slice.value.numel();
    if (elements == 0) continue;
    const bool orphan = std::ranges::none_of(
        strategy.slices(), [value = slice.value](const Slice& used) { return used.value.is_same(value); });
    const auto replicas = strategy.sharded() || orphan ? std::nullopt : std::optional(data_group);
    watched_.push_back({slice.value,
                        at::arange(kValues, slice.value.device()).mul(elements - 1).floor_divide(kValues - 1),
                        trace::note_parameter(slice.parameter->name, elements, replicas, orphan)});
  }
}

// The loop has just read its loss from the device, so this copy waits for no other work.
void Sampler::before_step() {
  ++updates_;
  if (watched_.empty() || (!std::has_single_bit(updates_) && updates_ % kLongestPeriod != 0)) return;
  const at::NoGradGuard no_grad;
  Tensors rows;
  std::vector<std::uint32_t> ids;
  std::vector<std::uint8_t> flags;
  for (const Watched& watched : watched_) {
    rows.push_back(watched.value.take(watched.indices));
    ids.push_back(watched.id);
    flags.push_back(watched.value.grad().defined() ? sample_flag::kHasGradient : 0);
  }
  const at::Tensor values = at::stack(rows).to(at::kCPU, at::kFloat);
  if (!first_values_.defined()) first_values_ = values;
  nccl_doctor_sample(updates_, nccl_doctor_steps(), ids.size(), ids.data(), flags.data(), ids.size(),
                     values.const_data_ptr<float>(), first_values_.const_data_ptr<float>());
}

}  // namespace doctor::train
