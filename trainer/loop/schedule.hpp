#pragma once

#include <cmath>
#include <numbers>

#include "trainer/plan/options.hpp"

namespace doctor::train {

// For the step that follows `done` of `steps`, by transformers' formulas.
inline double learning_rate_at(const Options& options, std::int64_t done, std::int64_t steps) {
  if (options.lr_scheduler_type == Schedule::constant) return options.learning_rate;
  const double warmup =
      options.warmup_steps > 0 ? options.warmup_steps : std::ceil(options.warmup_ratio * steps);
  if (done < warmup) return options.learning_rate * done / warmup;
  const double progress = (done - warmup) / std::max(steps - warmup, 1.0);
  switch (options.lr_scheduler_type) {
    case Schedule::linear:
      return options.learning_rate * (1 - progress);
    case Schedule::cosine:
      return options.learning_rate * (1 + std::cos(std::numbers::pi * progress)) / 2;
    default:
      return options.learning_rate;
  }
}

}  // namespace doctor::train
