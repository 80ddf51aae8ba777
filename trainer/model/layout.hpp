// Which parameters a model has, under the names that transformers and peft store them by.
#pragma once

#include "trainer/files/safetensors.hpp"
#include "trainer/model/config.hpp"

namespace doctor::train {

// How tensor parallelism divides a matrix of [outputs, inputs].
enum class Split : std::uint8_t { none, outputs, inputs };
enum class Initial : std::uint8_t { normal, ones, zeros, uniform };

struct ParameterSpec {
  std::string name;    // as the model looks it up: layers.0.self_attn.q_proj.lora_A
  std::string stored;  // as files have it
  std::string module;  // the smallest that is run as a whole: layers.0.self_attn
  Shape shape;
  Split split = Split::none;
  Initial initial = Initial::normal;
  bool trainable = true;
};

// In the order in which forward uses them.
std::vector<ParameterSpec> parameters_of(const ModelConfig& model, const Options& options);

}  // namespace doctor::train
