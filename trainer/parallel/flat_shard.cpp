#include "trainer/parallel/flat_shard.hpp"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include "trainer/model/weights.hpp"

namespace doctor::train {

FlatShard::FlatShard(const Plan& plan, const Mesh& mesh, std::string module,
                     std::vector<const ParameterSpec*> parameters)
    : mesh_(mesh), module_(std::move(module)), parameters_(std::move(parameters)) {
  for (const ParameterSpec* parameter : parameters_) {
    shapes_.push_back(local_shape(mesh, *parameter));
    starts_.push_back(starts_.back() + c10::multiply_integers(shapes_.back()));
  }
  const bool trainable = parameters_[0]->trainable;
  const std::int64_t length = (starts_.back() + mesh.data.size() - 1) / mesh.data.size();
  const auto computed = at::device(mesh.device).dtype(compute_type(plan.options));
  const auto kept = computed.device(plan.options.offload ? c10::Device(c10::kCPU) : mesh.device)
                        .pinned_memory(plan.options.offload && !mesh.device.is_cpu());
  shard_ = at::zeros({length}, trainable ? kept.dtype(at::kFloat) : kept);
  if (trainable) gradient_ = shard_.clone();
  whole_ = at::empty({length * mesh.data.size()}, computed);
  release();

  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const Slice slice = slice_of(i, shard_);
    if (slice.value.numel() == 0) continue;
    const at::Tensor local = local_part(mesh, *parameters_[i], initial_weight(plan, *parameters_[i]));
    slice.value.copy_(local.flatten().narrow(0, slice.offset, slice.value.numel()));
  }
}

Slice FlatShard::slice_of(std::size_t index, const at::Tensor& shard) const {
  const std::int64_t first = mesh_.data.rank() * shard.numel();
  const auto within = [&](std::int64_t place) {
    return std::clamp<std::int64_t>(place - first, 0, shard.numel());
  };
  return {parameters_[index], shard.slice(0, within(starts_[index]), within(starts_[index + 1])),
          std::clamp(first, starts_[index], starts_[index + 1]) - starts_[index]};
}

std::vector<Slice> FlatShard::slices() const {
  std::vector<Slice> slices;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    slices.push_back(slice_of(i, shard_));
    slices.back().value.mutable_grad() = slice_of(i, gradient_).value;
  }
  return slices;
}

void FlatShard::resize_storage(std::size_t bytes) {
  const c10::Storage& storage = whole_.storage();
  storage.set_data_ptr_noswap(storage.allocator()->allocate(bytes));
  storage.set_nbytes(bytes);
}

void FlatShard::start_gather() {
  if (whole_.storage().nbytes() != 0) return;
  resize_storage(whole_.nbytes());
  gathering_ = mesh_.data.all_gather(whole_, shard_.to(whole_.options(), /*non_blocking=*/true), module_);
}

void FlatShard::finish_gather() {
  if (gathering_) std::exchange(gathering_, {})->wait();
}

void FlatShard::release() {
  finish_gather();
  resize_storage(0);
}

// Each has a version counter of its own, so that autograd does not take the next gather for a change.
Tensors FlatShard::weights() const {
  Tensors weights;
  for (std::size_t i = 0; i < shapes_.size(); ++i)
    weights.push_back(whole_.new_empty({0}).set_(whole_.storage(), starts_[i], shapes_[i]));
  return weights;
}

void FlatShard::start_reduce(at::TensorList gradients) {
  const auto summed = whole_.options().dtype(at::kFloat);
  Tensors flat;
  for (const at::Tensor& gradient : gradients) flat.push_back(gradient.flatten());
  flat.push_back(at::zeros({whole_.numel() - starts_.back()}, whole_.options()));
  reduced_ = at::empty({shard_.numel()}, summed);
  reducing_ = mesh_.data.reduce_scatter(reduced_, at::cat(flat).to(summed), module_);
}

void FlatShard::finish_reduce() {
  std::exchange(reducing_, {})->wait();
  gradient_.add_(std::exchange(reduced_, {}).to(gradient_.device()));
}

}  // namespace doctor::train
