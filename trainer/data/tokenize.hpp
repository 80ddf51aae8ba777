#pragma once

#include "trainer/data/samples.hpp"
#include "trainer/model/config.hpp"

namespace doctor::train {

// Turns text into tokens, with the model's own tokenizer or else as bytes, and ends each text with the
// end token. Samples that came as tokens stay as they are. Throws Refusal.
std::vector<Tokens> tokenize(std::vector<Sample> samples, const Options& options, const ModelConfig& model);

}  // namespace doctor::train
