#include "trainer/plan/provenance.hpp"

#include <bit>
#include <boost/crc.hpp>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "trainer/files/output_folder.hpp"

namespace doctor::train {
namespace {

namespace fs = std::filesystem;

class Digest {
 public:
  void add(std::string_view bytes) { crc_.process_bytes(bytes.data(), bytes.size()); }
  [[nodiscard]] std::string text() const { return fmt::format("CRC {:08x}", crc_.checksum()); }

 private:
  boost::crc_32_type crc_;
};

std::string digest_of_rows(const std::vector<Tokens>& rows) {
  Digest digest;
  for (const Tokens& row : rows) {
    digest.add(std::to_string(row.size()));
    digest.add({reinterpret_cast<const char*>(row.data()), row.size() * sizeof row[0]});
  }
  return fmt::format("{} rows, {}", rows.size(), digest.text());
}

// The start of each tensor, as reading them whole would double the time that a large model takes to load.
std::string digest_of_weights(const fs::path& folder) {
  constexpr std::size_t kSampled = 4096;
  Digest digest;
  for (const auto& [name, tensor] : read_model_folder(folder)) digest.add(tensor.bytes.substr(0, kSampled));
  return digest.text();
}

std::string digest_of_configuration(const Plan& plan) {
  const Options& o = plan.options;
  Digest digest;
  digest.add(plan.model.json);
  digest.add(fmt::format("{} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {}", plan.batch.global_rows(),
                         plan.steps, o.shuffle, o.bf16, o.tf32, o.lora_rank, o.lora_alpha, o.lora_dropout,
                         o.learning_rate, o.adam_beta1, o.adam_beta2, o.adam_epsilon, o.weight_decay,
                         o.max_grad_norm, o.warmup_ratio, o.warmup_steps,
                         static_cast<int>(o.lr_scheduler_type), o.attn_implementation));
  for (const std::string& module : o.lora_target_modules) digest.add(module);
  return digest.text();
}

}  // namespace

void obey_variables(Options& options, Notes& notes) {
  if (const char* text = std::getenv("NCCL_DOCTOR_SEED")) {
    const std::uint32_t given = options.seed;
    const char* end = text + std::strlen(text);
    if (const auto [stop, error] = std::from_chars(text, end, options.seed);
        stop != end || error != std::errc())
      throw Refusal("NCCL_DOCTOR_SEED is not a whole number from 0 to {}", UINT32_MAX);
    if (options.given.contains("seed") && options.seed != given)
      notes.push_back(fmt::format("the seed is {}, in place of --seed {}", options.seed, given));
  }
  if (const char* checkpoint = std::getenv("NCCL_DOCTOR_CHECKPOINT"))
    options.resume_from_checkpoint = checkpoint;
  if (const char* folder = std::getenv("NCCL_DOCTOR_OUTPUT")) {
    if (resumes_from_latest(options)) {
      const auto saved = checkpoints_in(options.output_dir.empty() ? fs::path("outputs") / options.run_name
                                                                   : options.output_dir);
      options.resume_from_checkpoint = saved.empty() ? "" : saved.rbegin()->second.string();
    }
    options.output_dir = folder;
  }
}

std::map<std::string, std::string> provenance_of(const Plan& plan) {
  const Options& options = plan.options;
  std::map<std::string, std::string> facts{
      {"seed", std::to_string(options.seed)},
      {"data", digest_of_rows(plan.rows)},
      {"configuration", digest_of_configuration(plan)},
      {"output", fs::absolute(options.output_dir)},
      {"first_step", std::to_string(plan.first_step)},
      {"checkpoint", plan.checkpoint.empty() ? "" : fs::absolute(plan.checkpoint).string()}};
  if (!plan.eval_rows.empty()) facts["evaluation data"] = digest_of_rows(plan.eval_rows);
  if (!options.model_id.empty()) facts["weights"] = digest_of_weights(options.model_id);
  return facts;
}

bool records_loss(std::int64_t step) {
  const auto number = static_cast<std::uint64_t>(step);
  return number % std::max<std::uint64_t>(std::bit_floor(number) / 64, 1) == 0;
}

}  // namespace doctor::train
