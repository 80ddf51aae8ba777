#include "trainer/model/custom_gradient.hpp"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

namespace doctor::train {
namespace {

struct Closures : torch::CustomClassHolder {
  const std::function<Tensors()>* outputs = nullptr;
  std::function<Tensors(const Tensors&)> gradients;
};

struct Custom : torch::autograd::Function<Custom> {
  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList /*inputs*/,
                         const c10::intrusive_ptr<Closures>& closures) {
    context->saved_data["closures"] = c10::IValue::make_capsule(closures);
    return (*closures->outputs)();
  }

  // The closure is let go here, or what it holds would live as long as the whole graph.
  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& of_outputs) {
    const auto closures = std::exchange(context->saved_data["closures"], {}).toCapsule();
    Tensors gradients = static_cast<Closures&>(*closures).gradients(of_outputs);
    gradients.emplace_back();
    return gradients;
  }
};

}  // namespace

Tensors with_gradient(const Tensors& inputs, const std::function<Tensors()>& outputs,
                      std::function<Tensors(const Tensors&)> gradients) {
  const auto closures = c10::make_intrusive<Closures>();
  closures->outputs = &outputs;
  closures->gradients = std::move(gradients);
  return Custom::apply(at::TensorList(inputs), closures);
}

at::Tensor recomputed(const at::Tensor& input, const Forward& forward) {
  const auto again = [forward, kept = input.detach()](const Tensors& of_output) {
    const at::AutoGradMode recording(true);
    torch::autograd::backward({forward(kept.requires_grad_())}, of_output);
    return Tensors{kept.grad()};
  };
  // After frozen embeddings there would otherwise be no node.
  const at::Tensor tracked = input.requires_grad() ? input : input.detach().requires_grad_();
  return with_gradient({tracked}, [&] { return Tensors{forward(input)}; }, again)[0];
}

}  // namespace doctor::train
