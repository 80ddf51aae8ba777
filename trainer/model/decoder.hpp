#pragma once

#include "trainer/parallel/strategy.hpp"

namespace doctor::train {

// Llama, or Mixtral if the model has experts. It holds no weights: the strategy lends them.
class Decoder {
 public:
  Decoder(const Plan& plan, const Mesh& mesh, Strategy& strategy);

  // From [rows, length] to float32 [rows, length, vocabulary]. `pass` numbers a training batch, for
  // dropout. Its backward must come before the next call.
  at::Tensor logits(const at::Tensor& tokens, std::optional<std::int64_t> pass);

 private:
  using Module = at::Tensor (Decoder::*)(const std::string&, const at::Tensor&);

  at::Tensor run(Module module, const std::string& name, const at::Tensor& input);
  at::Tensor embedding(const std::string& name, const at::Tensor& tokens);
  at::Tensor layer(const std::string& name, const at::Tensor& input);
  at::Tensor norm(const std::string& name, const at::Tensor& input);
  at::Tensor attention(const std::string& name, const at::Tensor& input);
  at::Tensor mlp(const std::string& name, const at::Tensor& input);
  at::Tensor mixture(const std::string& name, const at::Tensor& input);
  at::Tensor expert(const std::string& name, const at::Tensor& input);
  at::Tensor head(const std::string& name, const at::Tensor& input);
  at::Tensor linear(const std::string& name, const at::Tensor& input);

  at::Tensor adapter(const std::string& name, const at::Tensor& input);
  [[nodiscard]] at::Tensor rotate(const at::Tensor& heads) const;
  [[nodiscard]] at::Tensor weight(const std::string& name) const;

  const Options& options_;
  const ModelConfig& model_;
  const Mesh& mesh_;
  Strategy& strategy_;
  at::Tensor cos_;
  at::Tensor sin_;
  std::optional<std::int64_t> pass_;
};

}  // namespace doctor::train
