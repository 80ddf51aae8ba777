// Between a whole tensor, as files have it, and this rank's part of it.
#pragma once

#include "trainer/parallel/mesh.hpp"
#include "trainer/plan/plan.hpp"

namespace doctor::train {

// A new float32 tensor on the CPU.
at::Tensor load_tensor(const StoredTensor& stored);

// From the model's files or a checkpoint, or else from the seed and the parameter's name.
at::Tensor initial_weight(const Plan& plan, const ParameterSpec& parameter);

// What tensor parallelism leaves this rank.
Shape local_shape(const Mesh& mesh, const ParameterSpec& parameter);
at::Tensor local_part(const Mesh& mesh, const ParameterSpec& parameter, const at::Tensor& whole);
// The reverse, which every rank of the tensor group must call.
at::Tensor join_parts(const Mesh& mesh, const ParameterSpec& parameter, const at::Tensor& part);

// Seeds the device's generator, so that what is drawn next depends on these alone.
void seed_generator(c10::Device device, std::string_view name, std::initializer_list<std::int64_t> numbers);

inline at::ScalarType compute_type(const Options& options) {
  return options.bf16 ? at::kBFloat16 : at::kFloat;
}

}  // namespace doctor::train
