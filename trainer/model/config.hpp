// The architecture, as a Hugging Face config.json gives it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trainer/plan/options.hpp"
#include "trainer/plan/refusal.hpp"

namespace doctor::train {

// With bytes as tokens, this one ends a sample.
constexpr int kByteEnd = 256;

struct ModelConfig {
  int vocabulary = 0;
  int hidden_size = 0;
  int intermediate_size = 0;
  int layers = 0;
  int heads = 0;
  int key_value_heads = 0;
  int head_size = 0;
  int experts = 0;
  int experts_per_token = 0;
  double norm_epsilon = 0;
  double initializer_range = 0;
  bool tied_embeddings = false;
  std::optional<int> sliding_window;
  std::optional<int> pad_token;
  std::optional<int> end_token;
  std::vector<float> rope_frequencies;
  std::string json;  // to save beside float32 weights
};

// That of --model_id, or else of the new model that the flags describe. Throws Refusal.
ModelConfig model_config(const Options& options, Notes& notes);

}  // namespace doctor::train
