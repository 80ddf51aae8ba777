#include "trainer/model/layout.hpp"

namespace doctor::train {
namespace {

class Layout {
 public:
  Layout(const ModelConfig& model, const Options& options) : model_(model), options_(options) {}

  std::vector<ParameterSpec> all() && {
    add("embed_tokens", "embed_tokens", {model_.vocabulary, model_.hidden_size});
    for (int layer = 0; layer < model_.layers; ++layer) add_layer(fmt::format("layers.{}", layer));
    add_norm("norm");
    if (!model_.tied_embeddings) add("lm_head", "lm_head", {model_.vocabulary, model_.hidden_size});
    return std::move(parameters_);
  }

 private:
  void add(const std::string& module, const std::string& name, Shape shape, Split split = Split::none,
           Initial initial = Initial::normal) {
    const std::string stored = (name == "lm_head" ? "" : "model.") + name + ".weight";
    parameters_.push_back({name, stored, module, std::move(shape), split, initial, options_.lora_rank == 0});
  }

  void add_norm(const std::string& name) {
    add(name, name, {model_.hidden_size}, Split::none, Initial::ones);
  }

  // Of an adapter's two matrices, the one that touches the split side is split, and the other is copied.
  void add_linear(const std::string& module, const std::string& leaf, std::int64_t wide, Split split) {
    const std::string name = module + '.' + leaf;
    const std::int64_t outputs = split == Split::outputs ? wide : model_.hidden_size;
    const std::int64_t inputs = split == Split::outputs ? model_.hidden_size : wide;
    add(module, name, {outputs, inputs}, split);
    if (options_.lora_rank == 0 || !options_.lora_target_modules.contains(leaf)) return;
    const auto add_adapter = [&](const std::string& half, Shape shape, Split side, Initial initial) {
      parameters_.push_back({half, "base_model.model.model." + half + ".weight", module, std::move(shape),
                             split == side ? split : Split::none, initial});
    };
    add_adapter(name + ".lora_A", {options_.lora_rank, inputs}, Split::inputs, Initial::uniform);
    add_adapter(name + ".lora_B", {outputs, options_.lora_rank}, Split::outputs, Initial::zeros);
  }

  void add_feed_forward(const std::string& module, const char* gate, const char* up, const char* down) {
    add_linear(module, gate, model_.intermediate_size, Split::outputs);
    add_linear(module, up, model_.intermediate_size, Split::outputs);
    add_linear(module, down, model_.intermediate_size, Split::inputs);
  }

  void add_layer(const std::string& layer) {
    const std::string attention = layer + ".self_attn";
    add_norm(layer + ".input_layernorm");
    add_linear(attention, "q_proj", model_.heads * model_.head_size, Split::outputs);
    add_linear(attention, "k_proj", model_.key_value_heads * model_.head_size, Split::outputs);
    add_linear(attention, "v_proj", model_.key_value_heads * model_.head_size, Split::outputs);
    add_linear(attention, "o_proj", model_.heads * model_.head_size, Split::inputs);
    add_norm(layer + ".post_attention_layernorm");
    if (model_.experts == 0) return add_feed_forward(layer + ".mlp", "gate_proj", "up_proj", "down_proj");
    const std::string router = layer + ".block_sparse_moe.gate";
    add(router, router, {model_.experts, model_.hidden_size});
    for (int expert = 0; expert < model_.experts; ++expert)
      add_feed_forward(fmt::format("{}.block_sparse_moe.experts.{}", layer, expert), "w1", "w3", "w2");
  }

  const ModelConfig& model_;
  const Options& options_;
  std::vector<ParameterSpec> parameters_;
};

}  // namespace

std::vector<ParameterSpec> parameters_of(const ModelConfig& model, const Options& options) {
  return Layout(model, options).all();
}

}  // namespace doctor::train
