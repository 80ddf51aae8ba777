#include "trainer/plan/plan.hpp"

#include <cmath>

#include "trainer/data/tokenize.hpp"
#include "trainer/files/output_folder.hpp"
#include "trainer/plan/combinations.hpp"
#include "trainer/plan/provenance.hpp"
#include "trainer/plan/resume.hpp"

namespace doctor::train {
namespace {

void read_weights(Plan& plan) {
  const auto& folder = plan.options.model_id;
  StoredTensors found = read_model_folder(folder);
  for (const ParameterSpec& parameter : plan.parameters) {
    if (plan.options.lora_rank > 0 && parameter.trainable) continue;
    take_tensor(found, parameter.stored, parameter.shape, folder, plan.stored);
  }
}

std::vector<Tokens> read_rows(const std::filesystem::path& path, const Plan& plan, Notes& notes) {
  const Options& options = plan.options;
  auto samples = path.empty() ? generated_corpus() : read_samples(path, plan.model.vocabulary, notes);
  auto rows = rows_of(tokenize(std::move(samples), options, plan.model), options.max_seq_length,
                      options.packing, notes);
  if (rows.empty()) throw Refusal("{} has no sample of two tokens or more", path.string());
  return rows;
}

void read_data(Plan& plan, Notes& notes) {
  plan.rows = read_rows(plan.options.dataset_path, plan, notes);
  if (plan.options.evaluation_strategy == Cadence::no) return;
  if (!plan.options.eval_dataset_path.empty()) {
    plan.eval_rows = read_rows(plan.options.eval_dataset_path, plan, notes);
    return;
  }
  if (plan.rows.size() < 2)
    throw Refusal("there is too little data to hold any out. Give --eval_dataset_path");
  const auto held_out = plan.rows.end() - (std::ssize(plan.rows) + 19) / 20;
  plan.eval_rows.assign(held_out, plan.rows.end());
  plan.rows.erase(held_out, plan.rows.end());
  notes.push_back(fmt::format("the last {} rows are held out for evaluation", plan.eval_rows.size()));
}

}  // namespace

Plan make_plan(Options options, int ranks, Notes& notes) {
  Plan plan;  // g++ 12 would destroy its options twice if a designated initializer threw
  obey_variables(options, notes);
  plan.model = model_config(options, notes);
  settle_flags(options, plan.model, ranks, notes);
  settle_output_folder(options);
  plan.options = options;
  plan.parameters = parameters_of(plan.model, options);
  if (!options.model_id.empty()) read_weights(plan);
  read_data(plan, notes);

  plan.batch = {.rows = static_cast<std::size_t>(options.per_device_train_batch_size),
                .ranks = static_cast<std::size_t>(ranks / options.tp),
                .accumulation = static_cast<std::size_t>(options.gradient_accumulation_steps),
                .length = static_cast<std::size_t>(options.packing ? options.max_seq_length : 0)};
  const auto per_epoch = static_cast<double>(plan.batch.steps_for(plan.rows.size()));
  plan.steps = options.max_steps > 0 ? options.max_steps
                                     : std::llround(std::ceil(options.num_train_epochs * per_epoch));
  resume_if_asked(plan, notes);
  if (options.fault != Fault::none && options.fault_step >= plan.steps)
    notes.push_back(
        fmt::format("--fault has no effect: the run ends before --fault_step {}", options.fault_step));
  return plan;
}

}  // namespace doctor::train
