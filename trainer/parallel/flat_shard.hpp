#pragma once

#include "trainer/parallel/strategy.hpp"

namespace doctor::train {

// One module's trainable parameters, or its frozen ones, laid end to end and cut into a shard for each
// rank of the data group.
//
// The gathered weights are views of one storage. Freeing empties that storage and gathering refills it,
// so the views that autograd saved in forward hold no memory in between, and are good again in backward.
class FlatShard {
 public:
  FlatShard(const Plan& plan, const Mesh& mesh, std::string module,
            std::vector<const ParameterSpec*> parameters);

  [[nodiscard]] const auto& parameters() const { return parameters_; }
  [[nodiscard]] std::vector<Slice> slices() const;
  [[nodiscard]] Tensors state() const { return {shard_, gradient_, whole_}; }

  // These do nothing if it has been done already.
  void start_gather();
  void finish_gather();
  void release();
  [[nodiscard]] Tensors weights() const;

  // Sums the weights' gradients over the group, and adds this rank's share to its slices'.
  void start_reduce(at::TensorList gradients);
  void finish_reduce();
  void zero_gradient() { gradient_.zero_(); }

 private:
  void resize_storage(std::size_t bytes);
  [[nodiscard]] Slice slice_of(std::size_t index, const at::Tensor& shard) const;

  const Mesh& mesh_;
  std::string module_;
  std::vector<const ParameterSpec*> parameters_;
  std::vector<Shape> shapes_;
  std::vector<std::int64_t> starts_{0};  // and the end
  at::Tensor shard_;
  at::Tensor gradient_;
  at::Tensor whole_;
  Work gathering_;
  Work reducing_;
  at::Tensor reduced_;
};

}  // namespace doctor::train
