#include "trainer/plan/resume.hpp"

#include <boost/crc.hpp>

#include "trainer/files/json_file.hpp"
#include "trainer/files/output_folder.hpp"

namespace doctor::train {
namespace {

namespace fs = std::filesystem;

constexpr int kFormat = 1;
constexpr const char* kStateFile = "trainer_state.json";

// What the rest of the run depends on, apart from the weights.
nlohmann::json settings_of(const Plan& plan) {
  boost::crc_32_type data;
  for (const Tokens& row : plan.rows) data.process_bytes(row.data(), row.size() * sizeof row[0]);
  const Options& options = plan.options;
  return {{"seed", options.seed},
          {"shuffle", options.shuffle},
          {"data_rows", plan.rows.size()},
          {"data_checksum", data.checksum()},
          {"global_batch_size", plan.batch.global_rows()},
          {"total_steps", plan.steps},
          {"learning_rate", options.learning_rate},
          {"lora_alpha", options.lora_rank > 0 ? options.lora_alpha : 0}};
}

void read_state(const fs::path& checkpoint, Plan& plan, Notes& notes) {
  const fs::path path = checkpoint / kStateFile;
  nlohmann::json state = read_json_file(path);
  if (!state["format"].is_number_unsigned() || !state["global_step"].is_number_unsigned() ||
      !state["settings"].is_object())
    throw Refusal("{} was not written by this trainer", path.string());
  if (state["format"] > kFormat)
    throw Refusal("{} is from a newer nccl-doctor. Upgrade to resume it", path.string());
  if (state["global_step"] > plan.steps)
    throw Refusal("{} is past this run's last step, {}", checkpoint.string(), plan.steps);
  plan.first_step = state["global_step"];
  notes.push_back("resuming from " + checkpoint.string());
  const nlohmann::json settings = settings_of(plan);
  for (const auto& [name, value] : settings.items()) {
    const auto& before = state["settings"][name];
    if (before != value)
      notes.push_back(fmt::format("{} was {} and is now {}, so this will differ from an unbroken run", name,
                                  before.dump(), value.dump()));
  }
}

void read_tensors(const fs::path& checkpoint, Plan& plan) {
  const fs::path weights_path = checkpoint / weights_file(plan.options);
  const bool is_adapter = exists(checkpoint / "adapter_config.json");
  if (is_adapter != (plan.options.lora_rank > 0)) {
    throw Refusal("{} was trained {} LoRA. Resume it with the flags that began the run", checkpoint.string(),
                  is_adapter ? "with" : "without");
  }
  StoredTensors weights = read_safetensors(weights_path);
  StoredTensors moments = read_safetensors(checkpoint / kOptimizerFile);
  const bool has_moments = !moments.empty();
  for (const ParameterSpec& parameter : plan.parameters) {
    if (!parameter.trainable) continue;
    take_tensor(weights, parameter.stored, parameter.shape, weights_path, plan.stored);
    for (const char* moment : kMomentNames) {
      if (has_moments)
        take_tensor(moments, parameter.stored + moment, parameter.shape, checkpoint / kOptimizerFile,
                    plan.stored);
    }
  }
  if (!weights.empty())
    throw Refusal("{} has {}, and this model does not", weights_path.string(), weights.begin()->first);
}

}  // namespace

void write_trainer_state(const fs::path& checkpoint, const Plan& plan, std::int64_t step) {
  write_json_file(checkpoint / kStateFile,
                  {{"format", kFormat}, {"global_step", step}, {"settings", settings_of(plan)}});
}

void resume_if_asked(Plan& plan, Notes& notes) {
  fs::path checkpoint = plan.options.resume_from_checkpoint;
  if (checkpoint.empty()) return;
  if (checkpoint == kLatestCheckpoint) {
    const auto saved = checkpoints_in(plan.options.output_dir);
    if (saved.empty()) {
      notes.push_back(plan.options.output_dir.string() +
                      " has no checkpoint, so this starts from the beginning");
      return;
    }
    checkpoint = saved.rbegin()->second;
  }
  plan.checkpoint = checkpoint;
  read_state(checkpoint, plan, notes);
  read_tensors(checkpoint, plan);
}

}  // namespace doctor::train
