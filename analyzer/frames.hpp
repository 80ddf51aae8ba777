// Tells the user's code from a library's, and one library from another, by the paths in a stack.
#pragma once

#include <span>

#include "analyzer/model.hpp"

namespace doctor {

bool is_tracers(const Frame& frame);
// `torch_folder` is the rank's, as a PyTorch that was built in place lies outside site-packages.
bool is_users(const Frame& frame, const std::string& torch_folder);

// "trl/trainer/sft_trainer.py" for a library's file, and the bare name for any other.
std::string short_path(const std::string& file);

// `frames` are innermost first.
Stack stack_of(std::span<const Frame* const> frames, const std::string& torch_folder);

}  // namespace doctor
