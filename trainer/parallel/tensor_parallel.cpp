#include "trainer/parallel/tensor_parallel.hpp"

#include "trainer/model/custom_gradient.hpp"

namespace doctor::train {
namespace {

Tensors summed(const Group& group, const at::Tensor& part, const std::string& module) {
  const at::Tensor sum = part.clone(at::MemoryFormat::Contiguous);
  group.all_reduce(sum, module)->wait();
  return {sum};
}

}  // namespace

at::Tensor enter_parts(const Mesh& mesh, const at::Tensor& tensor, const std::string& module) {
  if (!mesh.tensor) return tensor;
  return with_gradient(
      {tensor}, [&] { return Tensors{tensor}; },
      [&mesh, module](const Tensors& parts) { return summed(*mesh.tensor, parts[0], module); })[0];
}

at::Tensor sum_parts(const Mesh& mesh, const at::Tensor& part, const std::string& module) {
  if (!mesh.tensor) return part;
  return with_gradient({part}, [&] { return summed(*mesh.tensor, part, module); }, std::identity{})[0];
}

}  // namespace doctor::train
