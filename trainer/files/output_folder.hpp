// OUTPUT_DIR: the metrics, the checkpoints and the trained model.
#pragma once

#include <map>

#include "trainer/plan/options.hpp"

namespace doctor::train {

constexpr const char* kLatestCheckpoint = "true";
constexpr const char* kMetricsFile = "metrics.jsonl";

bool resumes_from_latest(const Options& options);

// Names the folder, and refuses one that cannot be written or whose contents would be lost.
void settle_output_folder(Options& options);

// Clears out what an earlier run left, or sets it aside, so that the highest checkpoint is this run's.
void prepare_output_folder(const Options& options, std::int64_t first_step);

// The whole ones, by step.
std::map<std::int64_t, std::filesystem::path> checkpoints_in(const std::filesystem::path& folder);

std::filesystem::path checkpoint_path(const std::filesystem::path& folder, std::int64_t step);

// It is renamed first, so that half of it is never taken for a checkpoint.
void remove_checkpoint(const std::filesystem::path& checkpoint);

}  // namespace doctor::train
