// Everything that is read and checked before a rank starts. Nothing here needs LibTorch.
#pragma once

#include "trainer/data/batches.hpp"
#include "trainer/model/layout.hpp"
#include "trainer/plan/options.hpp"

namespace doctor::train {

struct Plan {
  Options options;
  ModelConfig model;
  std::vector<ParameterSpec> parameters;
  StoredTensors stored;  // weights and optimizer state; a parameter that is not here starts from the seed
  std::vector<Tokens> rows;
  std::vector<Tokens> eval_rows;
  BatchShape batch;
  std::filesystem::path checkpoint;  // that it resumes from
  std::int64_t first_step = 0;       // how many a resumed run has behind it
  std::int64_t steps = 0;
};

// Throws Refusal.
Plan make_plan(Options options, int ranks, Notes& notes);

}  // namespace doctor::train
