#include "trainer/model/config.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "trainer/files/json_file.hpp"

namespace doctor::train {
namespace {

using nlohmann::json;

// A null counts as absent.
template <typename Value>
std::optional<Value> optional_field(const json& config, const char* name) {
  if (!config.contains(name) || config[name].is_null()) return std::nullopt;
  try {
    return config[name].get<Value>();
  } catch (const json::type_error&) {
    throw Refusal("{} cannot be a {}", name, config[name].type_name());
  }
}

template <typename Value>
Value field(const json& config, const char* name, const Value& otherwise) {
  return optional_field<Value>(config, name).value_or(otherwise);
}

int size_field(const json& config, const char* name, int most, std::optional<int> otherwise = {}) {
  const auto size = optional_field<double>(config, name);
  if (!size && otherwise) return *otherwise;
  if (!size) throw Refusal("{} is missing", name);
  if (*size < 1 || *size > most) throw Refusal("{} must be from 1 to {}", name, most);
  return static_cast<int>(*size);
}

std::vector<float> rope_frequencies(const json& config, int head_size, double usual_theta) {
  const json rope = field(config, "rope_scaling", field(config, "rope_parameters", json::object()));
  const auto type = field(rope, "rope_type", field<std::string>(rope, "type", "default"));
  if (type != "default" && type != "linear" && type != "llama3")
    throw Refusal("RoPE scaling of type {} is not supported", type);
  const double theta = field(rope, "rope_theta", field(config, "rope_theta", usual_theta));
  const double factor = type == "default" ? 1 : field(rope, "factor", 1.0);

  std::vector<float> frequencies;
  for (int i = 0; i < head_size; i += 2) {
    const double frequency = std::pow(theta, -static_cast<double>(i) / head_size);
    // Llama 3 stretches only the waves that turn a few times, or less, in the original context.
    double unscaled = 0;
    if (type == "llama3") {
      const double turns =
          field(rope, "original_max_position_embeddings", 8192.0) * frequency / (2 * std::numbers::pi);
      const double low = field(rope, "low_freq_factor", 1.0);
      unscaled = std::clamp((turns - low) / (field(rope, "high_freq_factor", 4.0) - low), 0.0, 1.0);
    }
    frequencies.push_back(static_cast<float>(std::lerp(frequency / factor, frequency, unscaled)));
  }
  return frequencies;
}

void check_features(const json& config, Notes& notes) {
  for (const char* name : {"attention_bias", "mlp_bias"}) {
    if (field(config, name, false)) throw Refusal("{} is not supported", name);
  }
  if (field<std::string>(config, "hidden_act", "silu") != "silu") throw Refusal("hidden_act must be silu");
  if (optional_field<json>(config, "quantization_config"))
    throw Refusal("quantized models are not supported");
  for (const char* name : {"attention_dropout", "router_jitter_noise"}) {
    if (field(config, name, 0.0) != 0) notes.push_back(fmt::format("the model's {} is not applied", name));
  }
  if (field(config, "output_router_logits", false))
    notes.emplace_back("the router's balancing loss is not applied");
}

std::optional<int> token_field(const json& config, const char* name, int vocabulary) {
  json token = field(config, name, json());
  if (token.is_array() && !token.empty()) token = json(token[0]);
  return token.is_number_unsigned() && token < vocabulary ? std::optional(token.get<int>()) : std::nullopt;
}

ModelConfig parse_config(json config, Notes& notes) {
  const auto type = field<std::string>(config, "model_type", "missing");
  if (type != "llama" && type != "mistral" && type != "mixtral")
    throw Refusal("model_type is {}, and only llama, mistral and mixtral are supported", type);
  check_features(config, notes);
  const bool mixtral = type == "mixtral";
  ModelConfig model{.vocabulary = size_field(config, "vocab_size", 1 << 24),
                    .hidden_size = size_field(config, "hidden_size", 65536),
                    .intermediate_size = size_field(config, "intermediate_size", 262144),
                    .layers = size_field(config, "num_hidden_layers", 256),
                    .heads = size_field(config, "num_attention_heads", 1024),
                    .experts = mixtral ? size_field(config, "num_local_experts", 256, 8) : 0,
                    .experts_per_token = mixtral ? size_field(config, "num_experts_per_tok", 256, 2) : 0,
                    .norm_epsilon = field(config, "rms_norm_eps", mixtral ? 1e-5 : 1e-6),
                    .initializer_range = field(config, "initializer_range", 0.02),
                    .tied_embeddings = field(config, "tie_word_embeddings", false),
                    .sliding_window = optional_field<int>(config, "sliding_window")};
  model.key_value_heads = size_field(config, "num_key_value_heads", 1024, model.heads);
  model.head_size = size_field(config, "head_dim", 4096, model.hidden_size / model.heads);
  if (model.heads % model.key_value_heads != 0)
    throw Refusal("num_key_value_heads must divide num_attention_heads");
  if (model.head_size == 0 || model.head_size % 2 != 0 ||
      (model.hidden_size % model.heads != 0 && !optional_field<int>(config, "head_dim"))) {
    throw Refusal("hidden_size must be an even multiple of num_attention_heads");
  }
  if (model.experts_per_token > model.experts)
    throw Refusal("num_experts_per_tok is above the number of experts");
  model.pad_token = token_field(config, "pad_token_id", model.vocabulary);
  model.end_token = token_field(config, "eos_token_id", model.vocabulary);
  model.rope_frequencies = rope_frequencies(config, model.head_size, mixtral ? 1e6 : 1e4);
  config[config.contains("dtype") ? "dtype" : "torch_dtype"] = "float32";
  model.json = config.dump(2) + '\n';
  return model;
}

json new_config(const Options& options) {
  const bool mixtral = options.num_experts > 0;
  json config{{"model_type", mixtral ? "mixtral" : "llama"},
              {"architectures", {mixtral ? "MixtralForCausalLM" : "LlamaForCausalLM"}},
              {"vocab_size", kByteEnd + 1},
              {"bos_token_id", nullptr},
              {"eos_token_id", static_cast<unsigned>(kByteEnd)},
              {"hidden_size", options.hidden_size},
              {"intermediate_size", options.intermediate_size},
              {"num_hidden_layers", options.num_hidden_layers},
              {"num_attention_heads", options.num_attention_heads},
              {"num_key_value_heads", options.num_key_value_heads},
              {"max_position_embeddings", options.max_seq_length},
              {"initializer_range", 0.2},  // so narrow a model learns faster than with the usual 0.02
              {"rms_norm_eps", 1e-5},
              {"rope_theta", 1e4},
              {"tie_word_embeddings", false}};
  if (mixtral)
    config.update(
        {{"num_local_experts", options.num_experts}, {"num_experts_per_tok", options.num_experts_per_tok}});
  return config;
}

}  // namespace

ModelConfig model_config(const Options& options, Notes& notes) {
  if (options.model_id.empty()) return parse_config(new_config(options), notes);
  for (const char* name : {"hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads",
                           "num_key_value_heads", "num_experts", "num_experts_per_tok"}) {
    if (options.given.contains(name))
      throw Refusal("--{} is for a new model, and --model_id has its own", name);
  }
  if (!is_directory(options.model_id)) {
    throw Refusal(
        "--model_id {} is not a folder. Fetch a model from the hub with: hf download NAME --local-dir FOLDER",
        options.model_id.string());
  }
  const auto path = options.model_id / "config.json";
  if (!exists(path) && exists(options.model_id / "adapter_config.json")) {
    throw Refusal("--model_id {} is a LoRA adapter. Give its base model, or merge the two with peft first",
                  options.model_id.string());
  }
  json config = read_json_file(path);
  try {
    return parse_config(std::move(config), notes);
  } catch (const Refusal& refusal) {
    throw Refusal("{}: {}", path.string(), refusal.what());
  }
}

}  // namespace doctor::train
