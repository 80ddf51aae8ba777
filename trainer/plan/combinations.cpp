#include "trainer/plan/combinations.hpp"

namespace doctor::train {
namespace {

void check_layout(const Options& options, const ModelConfig& model, int ranks) {
  if (ranks % options.tp != 0)
    throw Refusal("--tp {} does not divide the number of ranks, which is {}", options.tp, ranks);
  for (const auto& [name, size] : {std::pair("num_key_value_heads", model.key_value_heads),
                                   std::pair("intermediate_size", model.intermediate_size)}) {
    if (size % options.tp != 0)
      throw Refusal("--tp {} does not divide the model's {}, which is {}", options.tp, name, size);
  }
  if (options.fp16) throw Refusal("--fp16 is not supported. Use --bf16");
  if (options.offload && options.strategy != StrategyName::zero3)
    throw Refusal("--offload needs --strategy zero3");
  if (options.fault != Fault::none && options.fault_rank >= ranks)
    throw Refusal("--fault_rank {} is not one of the {} ranks", options.fault_rank, ranks);
  if (model.sliding_window && *model.sliding_window < options.max_seq_length) {
    throw Refusal("sliding-window attention is not supported: give a --max_seq_length of at most {}",
                  *model.sliding_window);
  }
}

void settle_bug(Options& options, const ModelConfig& model, int ranks, Notes& notes) {
  const auto need = [](bool met, std::string_view what) {
    if (!met) throw Refusal("that --bug needs {}", what);
  };
  constexpr std::string_view kPeers = "at least two data-parallel ranks, as with --nproc 4";
  switch (options.bug) {
    case Bug::none:
      break;
    case Bug::unpadded_gather:
      need(ranks > options.tp, kPeers);
      if (options.packing)
        notes.emplace_back("with packing on, all rows are of one length, so the bug is harmless");
      break;
    case Bug::uneven_batches:
      need(ranks > options.tp, kPeers);
      break;
    case Bug::skip_empty_experts:
      need(ranks > options.tp, kPeers);
      need(options.strategy == StrategyName::zero3 && model.experts > model.experts_per_token,
           "--strategy zero3, and more experts than each token takes, as with --num_experts 8");
      if (!options.given.contains("leaf_modules")) options.leaf_modules = Leaf::none;
      break;
    case Bug::checkpoint_find_unused:
      if (!options.given.contains("ddp_find_unused_parameters")) options.ddp_find_unused_parameters = true;
      need(options.strategy == StrategyName::ddp && options.gradient_checkpointing &&
               options.ddp_find_unused_parameters,
           "--strategy ddp and --gradient_checkpointing, with --ddp_find_unused_parameters left on");
      break;
    case Bug::stale_optimizer:
      need(options.tp > 1, "--tp 2 or more");
      break;
  }
}

void settle_lora(Options& options, const ModelConfig& model, Notes& notes) {
  if (options.lora_rank == 0) return;
  auto& targets = options.lora_target_modules;
  if (targets.erase("all-linear") != 0) {
    targets.insert({"q_proj", "k_proj", "v_proj", "o_proj"});
    if (model.experts == 0) targets.insert({"gate_proj", "up_proj", "down_proj"});
    if (model.experts > 0) notes.emplace_back("all-linear adapts attention only: the experts take no LoRA");
  }
  for (const char* name : {"gate_proj", "up_proj", "down_proj"}) {
    if (model.experts > 0 && targets.contains(name)) throw Refusal("a mixture of experts has no {}", name);
  }
  if (options.bias != "none")
    notes.push_back("--bias " + options.bias + " has no effect: the model has no biases");
}

void note_idle_flags(const Options& options, Notes& notes) {
  const auto idle = [&](bool when, std::initializer_list<const char*> names, std::string_view why) {
    for (const char* name : names) {
      if (when && options.given.contains(name))
        notes.push_back(fmt::format("--{} has no effect {}", name, why));
    }
  };
  const bool zero3 = options.strategy == StrategyName::zero3;
  idle(options.lora_rank == 0, {"lora_alpha", "lora_dropout", "lora_target_modules", "bias"},
       "without --lora_rank");
  idle(zero3, {"ddp_find_unused_parameters", "ddp_bucket_cap_mb"}, "with --strategy zero3");
  idle(!zero3, {"leaf_modules"}, "with --strategy ddp");
  idle(options.num_experts == 0, {"num_experts_per_tok"}, "without --num_experts");
  idle(options.max_steps > 0, {"num_train_epochs"}, "with --max_steps");
  idle(options.warmup_steps > 0, {"warmup_ratio"}, "with --warmup_steps");
  idle(options.lr_scheduler_type == Schedule::constant, {"warmup_ratio", "warmup_steps"},
       "with the constant schedule; constant_with_warmup has one");
  idle(options.save_strategy != Cadence::steps, {"save_steps"}, "without --save_strategy steps");
  idle(options.evaluation_strategy != Cadence::steps, {"eval_steps"}, "without --evaluation_strategy steps");
  idle(options.evaluation_strategy == Cadence::no, {"eval_dataset_path", "per_device_eval_batch_size"},
       "without --evaluation_strategy");
  idle(options.fault == Fault::none, {"fault_rank", "fault_step", "fault_seconds"}, "without --fault");
  idle(options.report_to != "none", {"report_to"}, "here: the metrics go to metrics.jsonl");
  for (const char* name : kIdleFlags) idle(true, {name}, "here");
}

}  // namespace

void settle_flags(Options& options, const ModelConfig& model, int ranks, Notes& notes) {
  check_layout(options, model, ranks);
  settle_bug(options, model, ranks, notes);
  settle_lora(options, model, notes);
  note_idle_flags(options, notes);

  if (options.strategy == StrategyName::ddp && options.gradient_checkpointing &&
      options.ddp_find_unused_parameters && options.bug != Bug::checkpoint_find_unused) {
    options.ddp_find_unused_parameters = false;
    notes.emplace_back(
        "--ddp_find_unused_parameters is turned off: with gradient checkpointing it would take each layer's "
        "parameters for unused and mark them ready twice, and this model leaves none unused");
  }
  if (options.attn_implementation != "sdpa")
    notes.push_back("--attn_implementation " + options.attn_implementation + " runs as PyTorch's SDPA");
  if (options.optim != "adamw_torch_fused")
    notes.push_back("--optim " + options.optim + " runs as adamw_torch_fused, which makes the same update");
  if (!options.model_id.empty() && !options.given.contains("learning_rate")) options.learning_rate = 5e-5;
  if (options.eval_steps == 0) options.eval_steps = options.logging_steps;
}

}  // namespace doctor::train
