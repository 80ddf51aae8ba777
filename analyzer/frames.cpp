#include "analyzer/frames.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "analyzer/hash.hpp"

namespace doctor {
namespace {

constexpr std::size_t kMaxUserFrames = 12;

struct Sign {
  Traits trait;
  std::string_view path;  // how the path within the packages begins
};

constexpr std::array kSigns{
    Sign{trait::kAccelerate, "accelerate/"},
    Sign{trait::kTransformers, "transformers/trainer"},
    Sign{trait::kLightning, "lightning/"},
    Sign{trait::kLightning, "pytorch_lightning/"},
    Sign{trait::kDeepSpeed, "deepspeed/runtime/"},
    Sign{trait::kFsdp, "torch/distributed/fsdp/"},
    Sign{trait::kJoin, "torch/distributed/algorithms/join.py"},
    Sign{trait::kReplicate, "torch/distributed/_composable/replicate.py"},
    Sign{trait::kPipelining, "torch/distributed/pipelining/"},
    Sign{trait::kCheckpoint, "torch/distributed/checkpoint/"},
    Sign{trait::kGenerating, "transformers/generation/"},
    Sign{trait::kRankZeroOnly, "lightning_utilities/core/rank_zero.py"},
};

// These pass a call on for someone else.
constexpr std::array kPlumbing{"torch/", "accelerate/", "deepspeed/comm/", "deepspeed/utils/",
                               "lightning_utilities/"};

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Empty for a file that is not in an installed package.
std::string_view within_packages(std::string_view file, std::string_view torch_folder) {
  constexpr std::string_view kPackages = "-packages/";
  if (const auto at = file.rfind(kPackages); at != std::string_view::npos)
    return file.substr(at + kPackages.size());
  const bool in_torch = !torch_folder.empty() && file.starts_with(torch_folder) &&
                        file.substr(torch_folder.size()).starts_with('/');
  return in_torch ? file.substr(torch_folder.rfind('/') + 1) : "";
}

}  // namespace

bool is_tracers(const Frame& frame) {
  return contains(frame.file, "/nccl_doctor_tracer/");
}

bool is_users(const Frame& frame, const std::string& torch_folder) {
  for (const char* library :
       {"/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3", "/torchinductor_"}) {
    if (contains(frame.file, library)) return false;
  }
  const bool generated = frame.file.starts_with('<') && frame.file != "<string>" && frame.file != "<stdin>";
  return !generated && !is_tracers(frame) &&
         (torch_folder.empty() || !frame.file.starts_with(torch_folder + '/'));
}

std::string short_path(const std::string& file) {
  const std::string_view in_package = within_packages(file, "");
  return in_package.empty() ? file.substr(file.rfind('/') + 1) : std::string(in_package);
}

Stack stack_of(std::span<const Frame* const> frames, const std::string& torch_folder) {
  Stack stack;
  for (const Frame* frame : frames) {
    if (is_tracers(*frame)) continue;
    stack.hash = hash_of(stack.hash, frame->file, frame->line, frame->function);
    if (is_users(*frame, torch_folder)) {
      if (stack.users.size() < kMaxUserFrames) stack.users.push_back(*frame);
      if (contains(frame->file, "trainer/") && frame->file.ends_with(".cpp"))
        stack.traits |= trait::kBundledTrainer;
      continue;
    }
    const std::string_view path = within_packages(frame->file, torch_folder);
    if (path.empty()) continue;
    for (const Sign& sign : kSigns) {
      if (path.starts_with(sign.path)) stack.traits |= sign.trait;
    }
    const bool plumbing =
        std::ranges::any_of(kPlumbing, [&](const char* start) { return path.starts_with(start); });
    if (plumbing || stack.caller || !stack.users.empty()) continue;
    stack.caller = *frame;
    if (path.starts_with("trl/")) stack.traits |= trait::kInsideTrl;
  }
  return stack;
}

}  // namespace doctor
