#include "trainer/model/decoder.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros_like.h>

#include "trainer/model/weights.hpp"
#include "trainer/parallel/tensor_parallel.hpp"

namespace doctor::train {

Decoder::Decoder(const Plan& plan, const Mesh& mesh, Strategy& strategy)
    : options_(plan.options), model_(plan.model), mesh_(mesh), strategy_(strategy) {
  const at::Tensor angles =
      at::arange(options_.max_seq_length, at::kFloat).outer(at::tensor(model_.rope_frequencies));
  cos_ = at::cat({angles.cos(), angles.cos()}, -1).to(mesh.device, compute_type(options_));
  sin_ = at::cat({-angles.sin(), angles.sin()}, -1).to(mesh.device, compute_type(options_));
}

at::Tensor Decoder::logits(const at::Tensor& tokens, std::optional<std::int64_t> pass) {
  pass_ = pass;
  at::Tensor hidden = run(&Decoder::embedding, "embed_tokens", tokens);
  for (int index = 0; index < model_.layers; ++index) {
    const auto forward = [this, name = "layers." + std::to_string(index)](const at::Tensor& input) {
      return run(&Decoder::layer, name, input);
    };
    hidden = options_.gradient_checkpointing && pass ? recomputed(hidden, forward) : forward(hidden);
  }
  return run(&Decoder::head, "lm_head", run(&Decoder::norm, "norm", hidden)).to(at::kFloat);
}

at::Tensor Decoder::run(Module module, const std::string& name, const at::Tensor& input) {
  const auto scope = trace::Scope::module(name);
  return strategy_.run(name, input, [&](const at::Tensor& lent) { return (this->*module)(name, lent); });
}

at::Tensor Decoder::embedding(const std::string& name, const at::Tensor& tokens) {
  return at::embedding(strategy_.weight(name), tokens, model_.pad_token.value_or(-1))
      .to(compute_type(options_));
}

at::Tensor Decoder::layer(const std::string& name, const at::Tensor& input) {
  const at::Tensor hidden = input + run(&Decoder::attention, name + ".self_attn",
                                        run(&Decoder::norm, name + ".input_layernorm", input));
  const at::Tensor normed = run(&Decoder::norm, name + ".post_attention_layernorm", hidden);
  return hidden + (model_.experts > 0 ? run(&Decoder::mixture, name + ".block_sparse_moe", normed)
                                      : run(&Decoder::mlp, name + ".mlp", normed));
}

at::Tensor Decoder::norm(const std::string& name, const at::Tensor& input) {
  return at::rms_norm(input, {model_.hidden_size}, weight(name), model_.norm_epsilon);
}

// Padding is on the right, so the causal mask hides it.
at::Tensor Decoder::attention(const std::string& name, const at::Tensor& input) {
  const at::Tensor shared = enter_parts(mesh_, input, name);
  const auto heads = [&](const char* projection) {
    return linear(name + projection, shared).unflatten(-1, {-1, model_.head_size}).transpose(1, 2);
  };
  const at::Tensor queries = rotate(heads(".q_proj"));
  const at::Tensor keys = rotate(heads(".k_proj"));
  const at::Tensor mixed =
      at::scaled_dot_product_attention(queries, keys, heads(".v_proj"), {}, 0, /*is_causal=*/true, {},
                                       /*enable_gqa=*/model_.heads != model_.key_value_heads);
  return sum_parts(mesh_, linear(name + ".o_proj", mixed.transpose(1, 2).flatten(2)), name);
}

at::Tensor Decoder::rotate(const at::Tensor& heads) const {
  const std::int64_t length = heads.size(2);
  const Tensors halves = heads.chunk(2, -1);
  return (heads * cos_.narrow(0, 0, length))
      .addcmul(at::cat({halves[1], halves[0]}, -1), sin_.narrow(0, 0, length));
}

at::Tensor Decoder::mlp(const std::string& name, const at::Tensor& input) {
  const at::Tensor shared = enter_parts(mesh_, input, name);
  const at::Tensor gate = at::silu(linear(name + ".gate_proj", shared));
  return sum_parts(mesh_, linear(name + ".down_proj", gate * linear(name + ".up_proj", shared)), name);
}

at::Tensor Decoder::mixture(const std::string& name, const at::Tensor& input) {
  const at::Tensor tokens = input.flatten(0, 1);
  const at::Tensor scores = run(&Decoder::linear, name + ".gate", tokens).softmax(-1, at::kFloat);
  const auto [best, choices] = scores.topk(model_.experts_per_token);
  const at::Tensor shares = enter_parts(mesh_, best / best.sum(-1, true), name).flatten().to(input.dtype());

  const at::Tensor by_expert = choices.flatten().argsort(/*stable=*/true, 0, false);
  const at::Tensor sources = by_expert.floor_divide(model_.experts_per_token);
  const at::Tensor counts = choices.flatten().bincount({}, model_.experts).cpu();
  const Tensors inputs =
      enter_parts(mesh_, tokens, name)
          .index_select(0, sources)
          .split_with_sizes({counts.data_ptr<std::int64_t>(), static_cast<std::size_t>(model_.experts)});
  Tensors outputs;
  for (int index = 0; index < model_.experts; ++index) {
    // An expert that got no token runs all the same, so that every rank gathers and reduces it.
    if (inputs[index].size(0) == 0 && options_.bug == Bug::skip_empty_experts) continue;
    outputs.push_back(run(&Decoder::expert, name + ".experts." + std::to_string(index), inputs[index]));
  }
  const at::Tensor weighted = at::cat(outputs) * shares.index_select(0, by_expert).unsqueeze(1);
  return sum_parts(mesh_, at::zeros_like(tokens).index_add_(0, sources, weighted), name).view_as(input);
}

at::Tensor Decoder::expert(const std::string& name, const at::Tensor& input) {
  const at::Tensor gate = at::silu(linear(name + ".w1", input));
  return linear(name + ".w2", gate * linear(name + ".w3", input));
}

at::Tensor Decoder::head(const std::string& name, const at::Tensor& input) {
  return linear(model_.tied_embeddings ? "embed_tokens" : name, input);
}

at::Tensor Decoder::linear(const std::string& name, const at::Tensor& input) {
  at::Tensor output = at::linear(input, weight(name));
  if (options_.lora_rank == 0 || !options_.lora_target_modules.contains(name.substr(name.rfind('.') + 1)))
    return output;
  return output.add(adapter(name, input), options_.lora_alpha / options_.lora_rank);
}

at::Tensor Decoder::adapter(const std::string& name, const at::Tensor& input) {
  at::Tensor down = weight(name + ".lora_A");
  at::Tensor up = weight(name + ".lora_B");
  // The matrix that tensor parallelism does not split gets a part of its gradient from each rank.
  const bool input_is_split = name.ends_with("o_proj") || name.ends_with("down_proj");
  at::Tensor& copied = input_is_split ? up : down;
  copied = enter_parts(mesh_, copied, name);

  // The mask depends on nothing that came before, so recomputing or resuming draws the same one.
  const bool drops = pass_ && options_.lora_dropout > 0;
  if (drops)
    seed_generator(mesh_.device, name,
                   {options_.seed, *pass_, mesh_.data.rank(), input_is_split ? mesh_.tensor_rank() : 0});
  return at::linear(at::linear(at::dropout(input, options_.lora_dropout, drops), down), up);
}

at::Tensor Decoder::weight(const std::string& name) const {
  return strategy_.weight(name).to(compute_type(options_));
}

}  // namespace doctor::train
