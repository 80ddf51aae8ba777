// Others wait for a rank that is itself waiting for nothing. It may be stuck, or it may be writing a
// checkpoint, so this is only ever suspected. Before the rank has joined, the kind is `startup`.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analyzer/activity_cause.hpp"
#include "analyzer/activity_stacks.hpp"
#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

// Now, or when the job came down.
bool is_stopped(const Situation& situation, const Rank* rank) {
  constexpr std::chrono::seconds kBetweenSavedLooks{2};
  if (rank == nullptr || !rank->last_seen_stopped) return false;
  const std::optional<Time> teardown = situation.fates.teardown;
  return rank->state == ProcessState::stopped ||
         (teardown && *rank->last_seen_stopped >= *teardown - kBetweenSavedLooks &&
          rank->last_progress <= *rank->last_seen_stopped);
}

// A stopped rank holds up even the operations that it has issued.
Waits with_stopped_as_absent(const Situation& situation) {
  Waits waits = situation.waits;
  std::vector<int> stopped;
  for (const auto& [number, rank] : situation.job.ranks) {
    if (is_stopped(situation, rank)) stopped.push_back(number);
  }
  for (const int rank : stopped) waits.erase(rank);
  for (Wait& wait : waits | std::views::values | std::views::join) {
    const Operation& op = *wait.operation;
    const Group* group = situation.job.group(op.group);
    if (stopped.empty() || group == nullptr || !wait.need->absent.empty()) continue;
    Need need;
    std::ranges::copy_if(stopped, std::back_inserter(need.absent), [&](int rank) {
      return is_point_to_point(op.kind) ? situation.job.peer_of(op) == rank
                                        : rank_in_group(*group, rank).has_value();
    });
    wait.need = std::make_shared<Need>(std::move(need));
  }
  return waits;
}

// A rank that we never saw is missing only if it should have been on this host.
bool can_be_named(const Job& job, int rank) {
  return job.rank(rank) != nullptr ||
         std::ranges::any_of(job.ranks | std::views::values,
                             [](const Rank* seen) { return seen->identity.one_host; });
}

// Unless its device says otherwise, a root may really be inside an operation of its last step, if one of
// the other parties is out of sight or none has got further. It may always be inside a replayed graph.
bool may_be_held_on_device(const Situation& situation, int root, const std::vector<int>& roots) {
  const Job& job = situation.job;
  const Rank* rank = job.rank(root);
  if (rank == nullptr || is_stopped(situation, rank)) return false;
  if (!rank->device.captured.empty()) return true;
  std::set<Channel> checked;
  for (const Operation& op : rank->history | std::views::reverse) {
    if (op.step != rank->history.back().step) break;
    if (!op.has(op_flag::kDetached) || !checked.insert(channel_of(op)).second) continue;
    if (op.device == DeviceState::finished) continue;
    const std::vector<int> parties = job.parties_of(root, op);
    const auto unseen = [&](int party) { return job.rank(party) == nullptr || !job.rank(party)->current; };
    const auto is_root = [&](int party) { return std::ranges::binary_search(roots, party); };
    if (std::ranges::any_of(parties, unseen) || (parties.size() > 1 && std::ranges::all_of(parties, is_root)))
      return true;
  }
  return false;
}

// A rank that listens for messages may rightly wait a long time for one that is busy.
bool is_idle_listener(const Situation& situation, const Wait& wait) {
  constexpr std::chrono::seconds kBusy{5};
  return wait.operation->kind == OpKind::recv && !wait.failed && situation.quiet(wait.need->absent) < kBusy;
}

// The process may have been stopped or continued since it was inspected.
std::optional<Cause> cause_of(const Situation& situation, const Rank* rank) {
  const Inspection* inspection = fresh_inspection(rank);
  if (inspection == nullptr || is_stopped(situation, rank) ||
      inspection->processes[0].threads[0].state == ThreadState::stopped) {
    return std::nullopt;
  }
  return find_cause(rank);
}

// Tells what the first of the roots that were inspected is doing, with those that are doing the same.
void add_cause(const Situation& situation, const std::vector<int>& roots, Finding& finding) {
  std::optional<Cause> first;
  std::vector<int> alike;
  for (const int root : roots) {
    const std::optional<Cause> cause = cause_of(situation, situation.job.rank(root));
    if (!first) first = cause;
    if (cause && cause->account == first->account) alike.push_back(root);
  }
  if (!first) return;
  const bool past = finding.effect == Effect::crash;
  finding.summary += fmt::format(" {}{} {}.", past ? "At the last look: " : "",
                                 ranks_that(alike, "is", "are"), first->account);
  if (std::ranges::count(finding.culprit_ranks, alike[0]) == 0) return;
  if (first->location) finding.location = first->location;
  if (alike[0] != roots[0]) return;
  if (!first->advice.empty()) finding.advice = first->advice;
  finding.pattern = first->pattern;
  finding.next_command.clear();
}

void add_absent_side(const Situation& situation, int number, Finding& finding) {
  const Rank* rank = situation.job.rank(number);
  if (rank == nullptr) return add_side(finding.sides, number, "no process was seen", std::nullopt);
  std::string state =
      situation.fates.of(number) == Fate::ended ? "ended with the job" : describe_process(*rank);
  if (rank->ended && is_stopped(situation, rank)) state = "was stopped by a signal or a debugger";
  const std::optional<Cause> cause = cause_of(situation, rank);
  const std::optional<Frame> stuck_at = cause ? cause->location : std::nullopt;
  if (stuck_at) state = cause->state;
  if (rank->label) state += fmt::format(" ({})", name_label(*rank->label));
  if (rank->history.empty())
    state += rank->identity.joined() ? "; has issued nothing" : "; has not called init_process_group";
  if (stuck_at || rank->history.empty()) return add_side(finding.sides, number, state, stuck_at);
  const auto last = std::find_if(rank->history.rbegin(), rank->history.rend(), [&](const Operation& op) {
    return op.issued <= situation.fates.teardown.value_or(Time::max());
  });
  const Operation& op = last != rank->history.rend() ? *last : rank->history.back();
  add_side(finding.sides, number, fmt::format("{}; last in {}", state, describe(situation.job, op)),
           location_of(op.stack));
}

}  // namespace

std::vector<Finding> diagnose_missing_rank(const Situation& as_recorded) {
  Situation situation = as_recorded;
  situation.waits = with_stopped_as_absent(as_recorded);

  // Each root is judged by the waits that name it, so that a long wait does not condemn a short one.
  std::map<int, std::vector<int>> waiters;
  for (const auto& [rank, waits] : situation.waits) {
    const Wait& wait = main_wait(waits);
    Finding alone{.waiting_ranks = {rank}};
    if (is_idle_listener(situation, wait) || !grade_stall(situation, alone)) continue;
    for (const int absent : wait.need->absent) {
      if (!situation.waits.contains(absent)) waiters[absent].push_back(rank);
    }
  }
  if (waiters.empty()) return {};
  std::vector<int> roots;
  std::ranges::copy(waiters | std::views::keys, std::back_inserter(roots));
  // The wait that lacks the fewest is the nearest to the root.
  const int nearest = std::ranges::min(waiters.begin()->second, {}, [&](int rank) {
    return main_wait(situation.waits.at(rank)).need->absent.size();
  });
  const Wait& awaited = main_wait(situation.waits.at(nearest));
  const Operation& op = *awaited.operation;

  Finding finding{.kind = op.kind == OpKind::create_group ? FindingKind::startup : FindingKind::missing_rank};
  // Any one of several senders would do, so none of them is the culprit.
  const bool any_sender = op.kind == OpKind::recv && awaited.need->absent.size() > 1 && roots.size() > 1;
  std::ranges::copy_if(roots, std::back_inserter(finding.culprit_ranks), [&](int rank) {
    return !any_sender && can_be_named(situation.job, rank) && !may_be_held_on_device(situation, rank, roots);
  });
  finding.waiting_ranks = ranks_waiting_for(situation.waits, roots);
  if (!grade_stall(situation, finding)) return {};

  for (const int root : roots) add_absent_side(situation, root, finding);
  add_waiting_sides(situation, finding.waiting_ranks, finding);
  const Rank* first = situation.job.rank(roots[0]);
  finding.step = first != nullptr ? std::optional(first->steps) : std::nullopt;
  finding.location = location_of(op.stack);
  finding.headline = finding.kind == FindingKind::startup
                         ? ranks_that(roots, "has not joined.", "have not joined.")
                         : fmt::format("{} at step {}.", ranks_that(roots, "is missing", "are missing"),
                                       finding.step.value_or(op.step));
  finding.summary = fmt::format(
      "{} for {} to {} {}.",
      ranks_that(finding.waiting_ranks, finding.effect == Effect::crash ? "died waiting" : "is waiting",
                 finding.effect == Effect::crash ? "died waiting" : "are waiting"),
      name_ranks(roots), is_point_to_point(op.kind) ? fmt::format("answer rank {}'s", nearest) : "reach",
      describe(situation.job, op));
  if (finding.culprit_ranks.empty())
    finding.summary += " The evidence does not show that the cause lies there.";
  if (situation.job.replayed.contains(op.group)) finding.summary += " What CUDA graphs replay is unknown.";
  if (op.has(op_flag::kDetached)) finding.summary += " A rank that is waiting for its GPU looks the same.";
  if (is_stopped(situation, first)) {
    const bool gone = first->ended || situation.run.aborted;
    finding.summary +=
        fmt::format(" {} stopped by a signal or a debugger.", ranks_that({roots[0]}, gone ? "was" : "is"));
    finding.pattern = "stopped";
    finding.advice = gone ? "Find what stopped that process, such as SIGSTOP or a debugger."
                          : "Continue the stopped process, or detach the debugger from it.";
  } else if (first == nullptr) {
    finding.advice =
        "Check that every rank was started, and that all have the same address, port and world size.";
  } else if (finding.effect == Effect::crash) {
    finding.advice =
        "Find what that rank does after its last operation. If it is slow by design, raise the group's "
        "timeout.";
  } else {
    finding.advice = fmt::format(
        "Find what that rank {}. A checkpoint or an evaluation looks the same, and ends by itself.",
        situation.run.over() ? "does after its last operation" : "is doing");
  }
  finding.next_command = stack_command(situation, first);
  // Where the inspection gives no line, as of a stopped rank, that of its last operation is the nearest.
  if (fresh_inspection(first) != nullptr && !finding.culprit_ranks.empty() && finding.sides[0].location)
    finding.location = finding.sides[0].location;
  add_cause(situation, roots, finding);
  add_stacks(situation, roots, finding);
  finding.key = fmt::format("absent/{}/{}", op.id, nearest);
  return {finding};
}

}  // namespace doctor
