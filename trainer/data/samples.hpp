#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "trainer/plan/refusal.hpp"

namespace doctor::train {

using Tokens = std::vector<std::int32_t>;

// It has text or tokens, never both.
struct Sample {
  std::string text;
  Tokens tokens;
};

// From JSONL with `text` or `input_ids`, or from plain text with a sample on each line. Throws Refusal,
// naming the file and the line.
std::vector<Sample> read_samples(const std::filesystem::path& path, int vocabulary, Notes& notes);

// Short stories of varying length, always the same ones.
std::vector<Sample> generated_corpus();

}  // namespace doctor::train
