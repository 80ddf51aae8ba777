#include "trainer/files/output_folder.hpp"

#include <unistd.h>

#include <array>
#include <boost/algorithm/string/predicate.hpp>
#include <charconv>
#include <cstring>
#include <ctime>

#include "trainer/plan/refusal.hpp"
#include "trainer/say.hpp"

namespace doctor::train {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCheckpointPrefix = "checkpoint-";

std::string time_stamp() {
  const std::time_t now = std::time(nullptr);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y%m%d-%H%M%S", std::localtime(&now));
  return fmt::format("{}-{}", text.data(), getpid());
}

void check_writable(const fs::path& folder) {
  fs::path nearest = fs::absolute(folder);
  while (!exists(nearest)) nearest = nearest.parent_path();
  if (!is_directory(nearest))
    throw Refusal("--output_dir {}: {} is not a folder", folder.string(), nearest.string());
  if (access(nearest.c_str(), W_OK) != 0)
    throw Refusal("--output_dir {}: {}", folder.string(), std::strerror(errno));
}

void check_model_is_safe(const fs::path& model, const fs::path& folder) {
  if (equivalent(folder, model))
    throw Refusal("--output_dir is the folder of --model_id, whose weights would be overwritten");
  for (const auto& [step, checkpoint] : checkpoints_in(folder)) {
    if (equivalent(checkpoint, model))
      throw Refusal(
          "--model_id is a checkpoint in --output_dir, and would be overwritten. Give another "
          "--output_dir, or use --resume_from_checkpoint");
  }
}

bool continues_in_place(const Options& options) {
  const fs::path resume = options.resume_from_checkpoint;
  if (resume == kLatestCheckpoint)
    return exists(options.output_dir / kMetricsFile) || !checkpoints_in(options.output_dir).empty();
  std::error_code missing;
  return !resume.empty() && equivalent(resume / "..", options.output_dir, missing);
}

}  // namespace

bool resumes_from_latest(const Options& options) {
  return boost::iequals(options.resume_from_checkpoint, kLatestCheckpoint);
}

void settle_output_folder(Options& options) {
  std::string& resume = options.resume_from_checkpoint;
  if (resumes_from_latest(options)) resume = kLatestCheckpoint;
  if (boost::iequals(resume, "false")) resume.clear();
  fs::path& folder = options.output_dir;
  if (folder.empty() && options.run_name.empty() && resume == kLatestCheckpoint)
    throw Refusal("--resume_from_checkpoint true needs the --output_dir to look in");
  if (folder.empty())
    folder = "outputs" / fs::path(options.run_name.empty() ? time_stamp() : options.run_name);
  check_writable(folder);
  if (!exists(folder)) return;
  if (!options.model_id.empty()) check_model_is_safe(options.model_id, folder);
  if (continues_in_place(options) || options.overwrite_output_dir) return;
  for (const char* name : {kMetricsFile, "config.json", "adapter_config.json", "model.safetensors"}) {
    if (exists(folder / name)) {
      throw Refusal(
          "{} already has a {}. Give another --output_dir, --resume_from_checkpoint true or "
          "--overwrite_output_dir",
          folder.string(), name);
    }
  }
}

void prepare_output_folder(const Options& options, std::int64_t first_step) {
  const fs::path& folder = options.output_dir;
  create_directories(folder);
  const bool continues = continues_in_place(options);
  const fs::path abandoned = folder / ("abandoned-" + time_stamp());
  for (const auto& [step, checkpoint] : checkpoints_in(folder)) {
    if (continues && step <= first_step) continue;
    if (options.overwrite_output_dir && !continues) {
      remove_checkpoint(checkpoint);
    } else {
      create_directory(abandoned);
      rename(checkpoint, abandoned / checkpoint.filename());
    }
  }
  if (exists(abandoned))
    say("note: checkpoints that this run does not follow from are now in " + abandoned.string());
  if (!continues) remove(folder / kMetricsFile);
}

std::map<std::int64_t, fs::path> checkpoints_in(const fs::path& folder) {
  std::map<std::int64_t, fs::path> checkpoints;
  std::error_code none_yet;
  for (const fs::path& path : fs::directory_iterator(folder, none_yet)) {
    const std::string name = path.filename();
    std::int64_t step = 0;
    if (name.starts_with(kCheckpointPrefix))
      std::from_chars(&name[kCheckpointPrefix.size()], &name[name.size()], step);
    if (path == checkpoint_path(folder, step)) checkpoints[step] = path;
  }
  return checkpoints;
}

fs::path checkpoint_path(const fs::path& folder, std::int64_t step) {
  return folder / fmt::format("{}{}", kCheckpointPrefix, step);
}

void remove_checkpoint(const fs::path& checkpoint) {
  const fs::path doomed = checkpoint.string() + ".old";
  remove_all(doomed);
  if (exists(checkpoint)) rename(checkpoint, doomed);
  remove_all(doomed);
}

}  // namespace doctor::train
