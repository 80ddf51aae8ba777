#include "trainer/plan/flags.hpp"

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <boost/algorithm/string/trim.hpp>
#include <iostream>

#include "trainer/plan/refusal.hpp"

namespace doctor::train {
namespace {

class Flags {
 public:
  explicit Flags(CLI::App& app) : app_(app) {}

  void section(const std::string& title) { app_.option_defaults()->group(title); }

  template <typename Value>
  CLI::Option* text(const std::string& name, Value& value, const std::string& help) {
    return app_.add_option(name, value, help);
  }

  template <typename Value>
  CLI::Option* number(const std::string& name, Value& value, double least, double most,
                      const std::string& help = "") {
    const auto check = [=](const std::string& word) {
      Value given{};
      const bool fits = CLI::detail::lexical_cast(word, given) && given >= least && given <= most;
      const char* kind = std::is_integral_v<Value> ? "whole number" : "number";
      return fits ? "" : fmt::format("'{}' is not a {} from {} to {}", word, kind, least, most);
    };
    return app_.add_option(name, value, help)->check(check)->capture_default_str();
  }

  // As with Hugging Face's, `--name`, `--name True` and `--name=false` all work.
  void boolean(const std::string& name, bool& value, const std::string& help) {
    app_.add_flag(name, value, help)->expected(0, 1)->type_name("[BOOL]");
  }

  void ignored(const std::string& name) { app_.add_option(name)->expected(0, 1); }

  // For an enum, the names are in the order of its values.
  template <typename Value>
  void choice(const std::string& name, Value& value, const std::vector<std::string>& names,
              const std::string& help = "") {
    const auto store = [&value, names](const std::string& word) {
      if constexpr (std::is_enum_v<Value>) {
        value = static_cast<Value>(std::ranges::find(names, word) - names.begin());
      } else {
        value = word;
      }
    };
    CLI::Option* option =
        app_.add_option_function<std::string>(name, store, help)->check(CLI::IsMember(names));
    if constexpr (std::is_enum_v<Value>) {
      option->default_str(names[static_cast<std::size_t>(value)]);
    } else {
      option->default_str(value);
    }
  }

 private:
  CLI::App& app_;
};

constexpr double kMany = 1e9;

void add_model_flags(Flags& flags, Options& to) {
  flags.section("Model");
  flags.text("--model_id,--model_name_or_path", to.model_id, "A Hugging Face folder; else a tiny new model");
  flags.number("--hidden_size", to.hidden_size, 2, 65536);
  flags.number("--intermediate_size", to.intermediate_size, 1, 262144);
  flags.number("--num_hidden_layers", to.num_hidden_layers, 1, 256);
  flags.number("--num_attention_heads", to.num_attention_heads, 1, 1024);
  flags.number("--num_key_value_heads", to.num_key_value_heads, 1, 1024);
  flags.number("--num_experts", to.num_experts, 0, 256, "Above 0, the new model is a Mixtral");
  flags.number("--num_experts_per_tok", to.num_experts_per_tok, 1, 256);
  flags.choice("--attn_implementation", to.attn_implementation, {"sdpa", "eager", "flash_attention_2"});

  flags.section("LoRA");
  flags.number("--lora_rank,--lora_r", to.lora_rank, 0, 4096, "Above 0, only LoRA adapters are trained");
  flags.number("--lora_alpha", to.lora_alpha, 0, kMany);
  flags.number("--lora_dropout", to.lora_dropout, 0, 0.99);
  flags.text("--lora_target_modules", to.lora_target_modules, "Default: q_proj,v_proj")
      ->delimiter(',')
      ->take_all()
      ->transform([](const std::string& name) { return boost::trim_copy(name); })
      ->check(CLI::IsMember(
          {"all-linear", "q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}));
  flags.choice("--task_type", to.task_type, {"CAUSAL_LM"});
  flags.choice("--bias", to.bias, {"none", "all", "lora_only"});
}

void add_data_flags(Flags& flags, Options& to) {
  flags.section("Data");
  flags.text("--dataset_path,--train_file", to.dataset_path,
             "A .jsonl or .txt file; else a generated corpus");
  flags.text("--eval_dataset_path,--validation_file", to.eval_dataset_path,
             "Default: the last twentieth of the data");
  flags.choice("--tokenizer", to.tokenizer, {"auto", "bytes"}, "auto takes the model's own, if it has one");
  flags.number("--max_seq_length,--max_length,--model_max_length", to.max_seq_length, 2, 1048576);
  flags.boolean("--packing", to.packing, "Join samples into full rows (default: true)");
  flags.boolean("--shuffle", to.shuffle, "Shuffle the rows in each epoch (default: true)");
}

void add_parallel_flags(Flags& flags, Options& to) {
  flags.section("Parallelism");
  flags.number("--nproc", to.nproc, 1, 256, "Start this many ranks here; else torchrun, Slurm or MPI does");
  flags.choice("--strategy", to.strategy, {"ddp", "zero3"});
  flags.number("--tp", to.tp, 1, 256, "Ranks that split each layer between them");
  flags.choice("--leaf_modules", to.leaf_modules, {"layer", "moe", "none"}, "What ZeRO-3 gathers as a whole");
  flags.boolean("--offload", to.offload, "Keep ZeRO-3's shards and optimizer on the CPU");
  flags.boolean("--ddp_find_unused_parameters", to.ddp_find_unused_parameters, "As in PyTorch's DDP");
  flags.number("--ddp_bucket_cap_mb", to.ddp_bucket_cap_mb, 0, 1e6);
  flags.number("--ddp_timeout", to.ddp_timeout, 1, 1e6, "Seconds that a collective may take");
  flags.boolean("--use_cpu", to.use_cpu, "Leave the GPUs alone");
  flags.boolean("--bf16", to.bf16, "Compute in bfloat16, with float32 weights in the optimizer");
  flags.boolean("--fp16", to.fp16, "Only false: use --bf16");
  flags.boolean("--tf32", to.tf32, "Allow TF32 on the GPU");
  flags.boolean("--gradient_checkpointing", to.gradient_checkpointing, "Recompute each layer in backward");
}

void add_training_flags(Flags& flags, Options& to) {
  flags.section("Training");
  flags.number("--num_train_epochs", to.num_train_epochs, 1e-6, 1e6);
  flags.number("--max_steps", to.max_steps, -1, kMany, "Above 0, it overrides the epochs");
  flags.number("--per_device_train_batch_size", to.per_device_train_batch_size, 1, 65536);
  flags.number("--per_device_eval_batch_size", to.per_device_eval_batch_size, 1, 65536);
  flags.number("--gradient_accumulation_steps", to.gradient_accumulation_steps, 1, 65536);
  flags.choice("--optim", to.optim, {"adamw_torch_fused", "adamw_torch", "paged_adamw_32bit"});
  flags.number("--learning_rate", to.learning_rate, 0, kMany, "5e-5 with --model_id");
  flags.number("--adam_beta1", to.adam_beta1, 0, 0.999999);
  flags.number("--adam_beta2", to.adam_beta2, 0, 0.999999);
  flags.number("--adam_epsilon", to.adam_epsilon, 1e-30, 1);
  flags.number("--weight_decay", to.weight_decay, 0, kMany);
  flags.number("--max_grad_norm", to.max_grad_norm, 0, kMany, "0 turns clipping off");
  flags.number("--warmup_ratio", to.warmup_ratio, 0, 1);
  flags.number("--warmup_steps", to.warmup_steps, 0, kMany);
  flags.choice("--lr_scheduler_type", to.lr_scheduler_type,
               {"linear", "cosine", "constant", "constant_with_warmup"});
  flags.number("--seed", to.seed, 0, UINT32_MAX);
}

void add_output_flags(Flags& flags, Options& to) {
  flags.section("Output");
  flags.text("--output_dir", to.output_dir, "Default: outputs/RUN_NAME");
  flags.text("--run_name", to.run_name, "Default: the date and time");
  flags.boolean("--overwrite_output_dir", to.overwrite_output_dir,
                "Replace an earlier run and its checkpoints");
  flags.text("--resume_from_checkpoint", to.resume_from_checkpoint, "A checkpoint, or true for the latest");
  flags.number("--logging_steps", to.logging_steps, 1, kMany, "Steps between printed lines");
  flags.text("--report_to", to.report_to, "Only none: the metrics go to OUTPUT_DIR/metrics.jsonl")
      ->expected(1, 16)
      ->join(',');
  flags.choice("--save_strategy", to.save_strategy, {"no", "steps", "epoch"});
  flags.number("--save_steps", to.save_steps, 1, kMany);
  flags.number("--save_total_limit", to.save_total_limit, 0, kMany, "Above 0, older checkpoints are deleted");
  flags.choice("--evaluation_strategy,--eval_strategy", to.evaluation_strategy, {"no", "steps", "epoch"});
  flags.number("--eval_steps", to.eval_steps, 0, kMany, "0 follows --logging_steps");
  flags.boolean("--save_logits", to.save_logits, "Save the first batch and its logits, to compare elsewhere");

  flags.section("Faults");
  flags.choice("--bug", to.bug,
               {"none", "unpadded-gather", "uneven-batches", "skip-empty-experts", "checkpoint-find-unused",
                "stale-optimizer"},
               "Remove one safeguard");
  flags.choice("--fault", to.fault, {"none", "kill", "stop", "stall", "slow"}, "Do this to one rank");
  flags.number("--fault_rank", to.fault_rank, 0, kMany);
  flags.number("--fault_step", to.fault_step, 0, kMany, "After this many steps");
  flags.number("--fault_seconds", to.fault_seconds, 0, 1e6,
               "Added to each slow step. A stall without it never ends");
}

void add_idle_flags(Flags& flags, Options& /*to*/) {
  flags.section("Accepted from Hugging Face's scripts, with no effect");
  for (const char* name : kIdleFlags) flags.ignored(fmt::format("--{}", name));
}

// In reverse, as CLI11 takes them, and with `--max-steps` spelt as `--max_steps`.
std::vector<std::string> words_of(int count, char** arguments) {
  std::vector<std::string> words(std::reverse_iterator(arguments + count),
                                 std::reverse_iterator(arguments + 1));
  for (std::string& word : words) {
    if (word.starts_with("--")) std::replace(word.begin() + 2, std::ranges::find(word, '='), '-', '_');
  }
  return words;
}

}  // namespace

std::optional<Options> parse_flags(int count, char** arguments) {
  Options options;
  CLI::App app("Trains a Llama or a Mixtral with DDP or ZeRO-3.", "train");
  app.option_defaults()->take_last();
  app.allow_extras();  // CLI11's own message lists them backwards
  app.footer("Example:\n  nccl-doctor run -- train --nproc 4 --strategy zero3 --num_experts 8 --seed 42");
  Flags flags(app);
  for (const auto add : {add_model_flags, add_data_flags, add_parallel_flags, add_training_flags,
                         add_output_flags, add_idle_flags})
    add(flags, options);
  try {
    std::vector<std::string> words = words_of(count, arguments);
    app.parse(words);
  } catch (const CLI::CallForHelp&) {
    std::cout << app.help();
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw Refusal("{}. See --help", error.what());
  }
  if (const auto extras = app.remaining(); !extras.empty())
    throw Refusal("this trainer does not take {}. See --help", fmt::join(extras, " "));
  for (const CLI::Option* option : app.parse_order()) options.given.insert(option->get_lnames().at(0));
  return options;
}

}  // namespace doctor::train
