#include "trainer/model/weights.hpp"

#include <ATen/Context.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <cstring>
#include <random>

namespace doctor::train {
namespace {

std::int64_t split_dimension(const ParameterSpec& parameter) {
  return parameter.split == Split::inputs ? 1 : 0;
}

}  // namespace

at::Tensor load_tensor(const StoredTensor& stored) {
  static const std::map<std::string, at::ScalarType> kTypes{
      {"F32", at::kFloat}, {"F16", at::kHalf}, {"BF16", at::kBFloat16}, {"I64", at::kLong}};
  const at::Tensor tensor = at::empty(stored.header.shape, kTypes.at(stored.header.dtype));
  std::memcpy(tensor.data_ptr(), stored.bytes.data(), stored.bytes.size());
  return tensor.to(at::kFloat);
}

at::Tensor initial_weight(const Plan& plan, const ParameterSpec& parameter) {
  if (const auto found = plan.stored.find(parameter.stored); found != plan.stored.end())
    return load_tensor(found->second);
  const at::Tensor weight = at::empty(parameter.shape, at::kFloat);
  seed_generator(c10::kCPU, parameter.name, {plan.options.seed});
  if (parameter.initial == Initial::normal) return weight.normal_(0, plan.model.initializer_range);
  if (parameter.initial != Initial::uniform) return weight.fill_(parameter.initial == Initial::ones ? 1 : 0);
  const double bound = 1 / std::sqrt(parameter.shape[1]);
  return weight.uniform_(-bound, bound);
}

Shape local_shape(const Mesh& mesh, const ParameterSpec& parameter) {
  Shape shape = parameter.shape;
  if (parameter.split != Split::none) shape[split_dimension(parameter)] /= mesh.tensor_size();
  return shape;
}

at::Tensor local_part(const Mesh& mesh, const ParameterSpec& parameter, const at::Tensor& whole) {
  if (parameter.split == Split::none || !mesh.tensor) return whole;
  return whole.chunk(mesh.tensor_size(), split_dimension(parameter))[mesh.tensor_rank()].clone(
      at::MemoryFormat::Contiguous);
}

at::Tensor join_parts(const Mesh& mesh, const ParameterSpec& parameter, const at::Tensor& part) {
  if (parameter.split == Split::none || !mesh.tensor) return part;
  const at::Tensor parts = mesh.tensor->gathered(part.to(mesh.device), parameter.name);
  return at::cat(parts.chunk(mesh.tensor_size()), split_dimension(parameter));
}

void seed_generator(c10::Device device, std::string_view name, std::initializer_list<std::int64_t> numbers) {
  std::vector<std::int64_t> words(name.begin(), name.end());
  words.insert(words.end(), numbers);
  std::array<std::uint32_t, 1> seed{};
  std::seed_seq(words.begin(), words.end()).generate(seed.begin(), seed.end());
  at::Generator generator = at::globalContext().defaultGenerator(device);
  generator.set_current_seed(seed[0]);
}

}  // namespace doctor::train
