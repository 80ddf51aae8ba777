#include "analyzer/cause/advice.hpp"

#include <algorithm>
#include <array>
#include <string_view>

namespace doctor {
namespace {

using enum Pattern;
using namespace trait;

// Patterns that share a name differ in their fix alone.
std::string_view name_in_reports(Pattern pattern) {
  switch (pattern) {
    case unpadded_gather:
      return "unpadded_gather";
    case uneven_batches:
      return "uneven_batches";
    case left_loop_early:
    case left_inner_loop_early:
      return "left_loop_early";
    case unequal_forwards:
      return "unequal_forwards";
    case uneven_microbatches:
      return "uneven_microbatches";
    case skipped_module:
    case repeated_module:
      return "skipped_module";
    case module_without_gradient:
      return "module_without_gradient";
    case rank_only_collective:
      return "rank_only_collective";
    case local_decision:
    case decision_by_count:
      return "local_decision";
    case skipped_collective:
    case skipped_item:
    case empty_backward:
    case passed_over:
      return "skipped_collective";
    case collective_in_handler:
    case stop_in_handler:
      return "collective_in_handler";
    case dropped_batch:
    case abandoned_forward:
      return "dropped_batch";
    case unused_parameter:
      return "unused_parameter";
    case checkpoint_find_unused:
      return "checkpoint_find_unused";
    case group_on_some_ranks:
      return "group_on_some_ranks";
    case send_recv_order:
      return "send_recv_order";
    case group_order:
      return "group_order";
    case stale_optimizer:
      return "stale_optimizer";
  }
  return {};
}

struct Fix {
  Pattern pattern;
  Traits framework;  // zero for any
  std::string_view text;
};

// The first that fits is given, so a framework stands before those that it is built on.
constexpr auto kFixes = std::to_array<Fix>({
    {unpadded_gather, kBundledTrainer,
     "Exchange counts instead of logits, or use --packing true, so that every rank's batch has one length."},
    {unpadded_gather, kInsideTrl,
     "The gather is trl's own, so upgrade trl. Until then, give every batch one length, with packing=True or "
     "by padding to a fixed length."},
    {unpadded_gather, kLightning,
     "Pad the tensor to one size on every rank before self.all_gather, or reduce it to a scalar and use "
     "self.log(..., sync_dist=True)."},
    {unpadded_gather, kAccelerate,
     "Call accelerator.pad_across_processes on the tensor before gathering it, or reduce it to a scalar "
     "first."},
    {unpadded_gather, 0, "Pad the tensor to one size on every rank, or reduce it to a scalar first."},

    {uneven_batches, kPlainNccl,
     "Give every rank the same number of batches, or all_reduce a flag that says who has one left and stop "
     "together."},
    {uneven_batches, kBundledTrainer,
     "Run a filler batch on a rank that has no rows left, so that every rank takes every step."},
    {uneven_batches, kLightning,
     "Give every rank the same number of batches: shard an IterableDataset evenly, or set "
     "limit_train_batches and limit_val_batches to the shortest shard."},
    {uneven_batches, kTransformers,
     "Give every rank the same number of batches: set max_steps to what the shortest shard allows, or let "
     "the Trainer shard the dataset, with dataloader_drop_last=True."},
    {uneven_batches, kAccelerate,
     "Give every rank the same number of batches: let accelerator.prepare shard the DataLoader, or train "
     "under accelerator.join_uneven_inputs."},
    {uneven_batches, kDeepSpeed | kFsdp,
     "Give every rank the same number of batches: use DistributedSampler, or all_reduce a flag that says who "
     "has one left and stop together."},
    {uneven_batches, 0,
     "Give every rank the same number of batches, as DistributedSampler does, or train under `with "
     "model.join():`."},

    {left_loop_early, kPlainNccl,
     "Every rank must go round the loop equally often. If a rank stops on a condition of its own, all_reduce "
     "that decision first."},
    {left_loop_early, kPipelining,
     "Every stage must take every step. If one stage decides to stop or to skip a batch, as from a loss that "
     "only it has, broadcast that decision first."},
    {left_loop_early, kLightning,
     "Every rank must stop at the same step. If the shards differ in length, set limit_train_batches. If a "
     "rank stops on its own metric, agree first with trainer.strategy.reduce_boolean_decision."},
    {left_loop_early, kTransformers,
     "Every rank must stop at the same step. If a callback sets should_training_stop, decide from a value "
     "that all ranks share. If the shards differ in length, set max_steps."},
    {left_loop_early, kAccelerate,
     "Every rank must stop at the same step. If a rank stops on its own metric, use accelerator.set_trigger "
     "and check_trigger. If the shards differ in length, use accelerator.join_uneven_inputs."},
    {left_loop_early, 0,
     "Every rank must go round the loop equally often. If the ranks have uneven numbers of batches, even "
     "them out, or under DDP use `with model.join():`. If a rank stops on a condition of its own, all_reduce "
     "that decision first."},

    {left_inner_loop_early, 0,
     "Every rank must go round that loop equally often, and in one order. Agree on its keys or its length "
     "first, or add up locally and reduce once after it."},

    {uneven_microbatches, kDeepSpeed | kFsdp,
     "A sharded model needs every rank in every micro-batch. all_reduce their number with ReduceOp.MAX, and "
     "split the batch into that many on every rank."},
    {uneven_microbatches, 0,
     "Run all but the last micro-batch of a step under no_sync, or all_reduce their number with ReduceOp.MAX "
     "and split the batch into that many on every rank."},

    {unequal_forwards, kGenerating,
     "Pass synced_gpus=True to generate, and call it equally often on every rank."},
    {unequal_forwards, 0,
     "A sharded model needs every rank in every forward. Let a rank that has finished run dummy forwards "
     "until an all_reduce shows that all have."},

    {skipped_module, kBundledTrainer,
     "Run the module on every rank, even with no input, or shard its parent as one unit with --leaf_modules "
     "moe."},
    {skipped_module, kDeepSpeed,
     "Make its parent a leaf with deepspeed.utils.set_z3_leaf_modules(model, [ParentClass]), or run the "
     "module on every rank, even with no input."},
    {skipped_module, kFsdp,
     "Run the module on every rank, with an empty or dummy input that reaches the loss, or shard its parent "
     "as one FSDP unit."},
    {skipped_module, 0,
     "Run the module on every rank, even with no input, or shard its parent as one leaf module."},

    {module_without_gradient, 0,
     "Give the module a gradient on every rank: let its output reach the loss even when it is empty, and "
     "freeze the same parameters everywhere. If forward prefetches it, see that it ran at all."},

    {rank_only_collective, kLightning,
     "Make that call on every rank, outside is_global_zero and rank_zero_only. To log on rank 0 alone, pass "
     "rank_zero_only=True without sync_dist."},
    {rank_only_collective, kTransformers,
     "Make that call on every rank, and keep only the printing or writing under is_world_process_zero."},
    {rank_only_collective, kAccelerate,
     "Make that call on every rank, and keep only the printing or writing under is_main_process. save_state "
     "and get_state_dict need every rank."},
    {rank_only_collective, kDeepSpeed,
     "Make that call on every rank, and keep only the printing or writing under the rank test. "
     "save_checkpoint needs every rank."},
    {rank_only_collective, 0,
     "Make that call on every rank, and keep only the printing or writing under the rank test."},

    {local_decision, kLightning,
     "Make every rank decide alike: log the metric with sync_dist=True, or use "
     "trainer.strategy.reduce_boolean_decision."},
    {local_decision, kAccelerate,
     "Make every rank decide alike: accelerator.reduce the value that the condition tests, or use "
     "set_trigger and check_trigger."},
    {local_decision, 0,
     "Make every rank decide alike: all_reduce the value that the condition tests, or issue the collective "
     "on both paths."},

    {decision_by_count, 0,
     "Run that code on every rank, from one count: register callbacks and hooks on all ranks, and restore "
     "the count on all of them when resuming."},

    {skipped_collective, 0,
     "Issue that collective on every rank, with zeros or padding where a rank has nothing to add. Look for "
     "an early return, or an empty loop, on the way to it."},

    {skipped_item, 0,
     "Every rank must pass the same tensors, in one order. Sort their names, and pass zeros for one that a "
     "rank lacks, such as a gradient that is None."},
    {empty_backward, 0,
     "Keep the loss attached to the model, and the last backward of a step outside no_sync. To ignore a "
     "batch, use `output.nan_to_num().sum() * 0` in place of a new tensor, or skip it on every rank."},
    {passed_over, 0,
     "Issue that collective on every rank. Look for an exception that is caught, or an early return, on the "
     "way to it."},

    {repeated_module, 0,
     "Run a sharded module equally often on every rank: all_reduce the count with MAX, and pad with dummy "
     "calls. Or gather its parent as a whole."},

    {collective_in_handler, 0,
     "Fix that exception, and keep collectives out of `except`, `finally` and atexit code. A rank that "
     "exits lets the launcher end the rest. To recover instead, all_reduce a flag after the `try`, and let "
     "all ranks act on it."},
    {stop_in_handler, 0,
     "No rank may stop by itself. Set a flag, all_reduce it at each step, and stop together."},

    {dropped_batch, kLightning,
     "Do not return None from training_step on one rank alone. Agree with "
     "trainer.strategy.reduce_boolean_decision, and skip on every rank or on none."},
    {dropped_batch, kAccelerate,
     "Skip on every rank or on none: accelerator.reduce a flag first, and let all ranks act on it."},
    {dropped_batch, 0,
     "Skip on every rank or on none: all_reduce a flag first, and let all ranks act on it."},

    {abandoned_forward, 0,
     "One rank cannot leave a sharded model's forward, as the others wait for it in the next gather. Let the "
     "exception end the job, or find the batches that will fail before the forward, and skip them on every "
     "rank."},

    {unused_parameter, kDeepSpeed,
     "Make every parameter reach the loss on every rank: run a module that has no input on a dummy one, and "
     "add its output times 0."},
    {unused_parameter, kLightning,
     "Use strategy=\"ddp_find_unused_parameters_true\", or make every parameter reach the loss on every "
     "rank."},
    {unused_parameter, kTransformers,
     "Set ddp_find_unused_parameters=True, or make every parameter reach the loss on every rank."},
    {unused_parameter, kAccelerate,
     "Pass DistributedDataParallelKwargs(find_unused_parameters=True) in the Accelerator's kwargs_handlers, "
     "or make every parameter reach the loss on every rank."},
    {unused_parameter, 0,
     "Pass find_unused_parameters=True to DistributedDataParallel, or make every parameter reach the loss on "
     "every rank."},

    {checkpoint_find_unused, kBundledTrainer,
     "Use --ddp_find_unused_parameters false with --gradient_checkpointing."},
    {checkpoint_find_unused, kLightning,
     "Checkpoint with use_reentrant=False, or use strategy=\"ddp\", which has find_unused_parameters off."},
    {checkpoint_find_unused, kTransformers,
     "Set ddp_find_unused_parameters=False, or gradient_checkpointing_kwargs={\"use_reentrant\": False}."},
    {checkpoint_find_unused, 0, "Checkpoint with use_reentrant=False, or turn find_unused_parameters off."},

    {group_on_some_ranks, 0,
     "Call new_group on every rank, in the same order, even on ranks that are not its members."},
    {send_recv_order, kPlainNccl,
     "Order the calls so that each ncclSend meets its ncclRecv, or put both between ncclGroupStart and "
     "ncclGroupEnd."},
    {send_recv_order, kPipelining,
     "The schedule makes these sends and receives. Give every stage the same schedule and n_microbatches, "
     "and call its step equally often on each."},
    {send_recv_order, 0,
     "Order the calls so that each send meets its recv, or post both with batch_isend_irecv."},
    {group_order, kCheckpoint,
     "That operation is torch.distributed.checkpoint's. Call save, async_save and load on every rank of "
     "their group, at the same step."},
    {group_order, 0, "Enter overlapping groups in the same order on every rank, and skip none."},

    {stale_optimizer, kBundledTrainer,
     "Build the optimizer from the parallel strategy's own parameters, after the model has been split."},
    {stale_optimizer, kReplicate,
     "replicate() over tensor parallelism swaps the parameters at every forward. Use fully_shard on the "
     "data-parallel mesh instead."},
    {stale_optimizer, 0, "Build the optimizer after the model has been wrapped, sharded or resized."},
});

}  // namespace

bool is_known_mistake(std::string_view pattern) {
  return std::ranges::any_of(kFixes, [&](const Fix& fix) { return name_in_reports(fix.pattern) == pattern; });
}

void advise(Pattern pattern, Traits traits, Finding& finding) {
  finding.pattern = name_in_reports(pattern);
  finding.advice = std::ranges::find_if(kFixes, [&](const Fix& fix) {
                     return fix.pattern == pattern && (fix.framework == 0 || (fix.framework & traits) != 0);
                   })->text;
}

}  // namespace doctor
