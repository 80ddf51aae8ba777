// A rank's host has issued everything, but its GPU has not begun the operation that its peers' GPUs are
// running, and runs no other. So it is held by work of its own. That may be a long kernel that ends, and
// the signal is the device's, so this is only ever suspected.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analyzer/activity_stacks.hpp"
#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

// A replayed graph, or an operation whose state is unknown, may be waiting there for someone else.
bool may_be_behind_an_operation(const Job& job, const Rank& rank, const Operation& queued) {
  if (!rank.device.captured.empty()) return true;
  for (const Operation& op : rank.history | std::views::reverse) {
    if (op.id >= queued.id || !op.has(op_flag::kDetached) || op.aborted) continue;
    if (op.device == DeviceState::finished) break;
    const bool alone = job.group(op.group) != nullptr && job.parties_of(rank.number(), op).size() == 1;
    if (op.device == DeviceState::unknown && op.group != queued.group && !alone) return true;
  }
  return false;
}

// For each such rank, the oldest of the operations that others have waited long for.
std::map<int, const Operation*> find_queued(const Situation& situation) {
  std::map<int, const Operation*> queued;
  std::set<const Need*> seen;
  for (const auto& [waiter, waits] : situation.waits) {
    Finding alone{.waiting_ranks = {waiter}};
    if (!grade_stall(situation, alone)) continue;
    for (const Wait& wait : waits) {
      if (!seen.insert(wait.need.get()).second) continue;
      for (const auto& [number, op] : wait.need->queued) {
        // A stopped process no longer reports for its device.
        const Rank& rank = *situation.job.rank(number);
        if (situation.waits.contains(number) || rank.last_seen_stopped >= rank.last_progress) continue;
        const Operation*& oldest = queued[number];
        if (oldest == nullptr || op->id < oldest->id) oldest = op;
      }
    }
  }
  return queued;
}

std::vector<int> running_it(const Situation& situation, int stuck, const Operation& queued) {
  std::vector<int> ranks;
  for (const auto& [rank, waits] : situation.waits) {
    const bool is_in_it = std::ranges::any_of(waits, [&](const Wait& wait) {
      const auto found = wait.need->queued.find(stuck);
      return found != wait.need->queued.end() && found->second == &queued;
    });
    if (is_in_it) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace

std::vector<Finding> diagnose_stuck_gpu(const Situation& situation) {
  const std::map<int, const Operation*> queued = find_queued(situation);
  if (queued.empty()) return {};
  const Job& job = situation.job;
  Finding finding{.kind = FindingKind::missing_rank};
  std::vector<int> roots;
  for (const auto& [number, op] : queued) {
    const Rank& rank = *job.rank(number);
    roots.push_back(number);
    if (!may_be_behind_an_operation(job, rank, *op)) finding.culprit_ranks.push_back(number);
    add_side(finding.sides, number, fmt::format("{}{}", describe(job, *op), describe_device_state(rank, *op)),
             location_of(op->stack), caller_of(op->stack));
  }
  finding.waiting_ranks = ranks_waiting_for(situation.waits, roots);
  if (!grade_stall(situation, finding)) return {};
  add_waiting_sides(situation, finding.waiting_ranks, finding);

  const bool named = !finding.culprit_ranks.empty();
  const std::vector<int>& shown = named ? finding.culprit_ranks : roots;
  const Operation& op = *queued.at(shown[0]);
  finding.step = op.step;
  finding.location = location_of(op.stack);
  if (op.label) finding.label = *op.label;
  finding.headline = fmt::format("The GPU of {} {} at step {}.", name_ranks(shown),
                                 named ? "is stuck" : "has not reached an operation", op.step);
  finding.summary = fmt::format("{} the {}, but it is still queued on the GPU, and has started on {}.",
                                ranks_that(shown, "has issued", "have issued"), name_of(op.kind),
                                name_ranks(running_it(situation, shown[0], op)));
  if (named) {
    finding.pattern = "stuck_gpu";
    finding.summary += " Work that comes before it on that GPU has not finished.";
    finding.advice =
        "Find the kernel before that line that does not end. With CUDA_LAUNCH_BLOCKING=1, the stack shows "
        "it. If the same GPU does this in other jobs, replace it.";
  } else {
    finding.summary +=
        " What is ahead of it is unknown, and may be a replayed CUDA graph or an operation that waits for "
        "another rank.";
    finding.advice = "Check that all ranks replay the same graphs. Without graphs, every operation is seen.";
  }
  add_stacks(situation, roots, finding);
  finding.key = fmt::format("gpu/{}/{}", op.id, shown[0]);
  return {finding};
}

}  // namespace doctor
