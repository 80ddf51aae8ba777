// How the ranks of a data group keep the parameters and sum their gradients.
#pragma once

#include <memory>
#include <unordered_map>

#include "trainer/model/custom_gradient.hpp"
#include "trainer/parallel/mesh.hpp"
#include "trainer/plan/plan.hpp"

namespace doctor::train {

// What this rank updates of a trainable parameter: all of its local part, or a run of that part's
// elements, which may be empty. After backward, the value's grad() is summed over the data group.
struct Slice {
  const ParameterSpec* parameter;
  at::Tensor value;
  std::int64_t offset = 0;
};

class Strategy {
 public:
  virtual ~Strategy() = default;

  // The model runs each of its modules through this, from a whole layer down to one expert.
  virtual at::Tensor run(const std::string& module, const at::Tensor& input, const Forward& forward) = 0;
  // Adds to the gradients. They need be summed over ranks only after the step's last batch.
  virtual void backward(const at::Tensor& loss, bool last_of_step) = 0;
  virtual void zero_gradients() = 0;
  [[nodiscard]] virtual bool sharded() const = 0;
  // Every tensor that it keeps between steps.
  [[nodiscard]] virtual Tensors state() const = 0;

  // This rank's local part, inside run() of the parameter's module.
  [[nodiscard]] const at::Tensor& weight(const std::string& name) const { return weights_.at(name); }
  [[nodiscard]] const std::vector<Slice>& slices() const { return slices_; }

 protected:
  std::unordered_map<std::string, at::Tensor> weights_;
  std::vector<Slice> slices_;
};

std::unique_ptr<Strategy> make_ddp(const Plan& plan, const Mesh& mesh);
std::unique_ptr<Strategy> make_zero3(const Plan& plan, const Mesh& mesh);

}  // namespace doctor::train
