#include "analyzer/fate.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <functional>
#include <ranges>

#include "analyzer/hindsight.hpp"
#include "analyzer/thresholds.hpp"

namespace doctor {
namespace {

using namespace std::chrono_literals;

// A death is noticed later than the errors that it causes, as a process takes a while to go.
constexpr Duration kNoticeDelay = 2s;
// Ranks that end within this of each other, in the same way, ended together.
constexpr Duration kTogether = 1s;
// A job that outlives an interrupt by this much has handled it.
constexpr Duration kInterruptReach = 60s;
// A signal from the terminal reaches the ranks as early as it reaches the monitor.
constexpr Duration kInterruptLead = 200ms;

void keep_earliest(std::optional<Time>& earliest, std::optional<Time> time) {
  if (time && (!earliest || *time < *earliest)) earliest = time;
}

// A rank has recovered if something that it issued after the failure went on to complete.
const Operation* unrecovered_failure(const Rank& rank) {
  const bool died = rank.exception || (rank.ended && rank.exit_code != 0);
  const Operation* first = nullptr;
  Time recovered = Time::min();
  for (const Operation& op : rank.history | std::views::reverse) {
    if (op.outcome == Outcome::completed) recovered = std::max(recovered, op.issued);
    if (op.ended <= recovered) continue;
    const bool fatal_call = op.outcome == Outcome::raised && died && op.ended >= rank.last_progress;
    if (op.outcome == Outcome::failed || fatal_call) first = &op;
  }
  return first;
}

// Where the exit status is unknown, we go by what became of the command as a whole.
bool ended_badly(const Rank& rank, const RunFacts& run) {
  if (!rank.ended) return false;
  return rank.signal ||
         (rank.exit_code ? *rank.exit_code != 0 : run.exit_status.value_or(run.interrupted ? 1 : 0) != 0);
}

std::optional<Time> crashed_at(const Rank& rank, const RunFacts& run) {
  if (rank.exception) return rank.exception->time;
  if (rank.exit_called && rank.exit_code != 0 && !rank.signal) return rank.exit_called;
  return ended_badly(rank, run) ? rank.ended : std::nullopt;
}

bool was_asked_to_stop(const Rank& rank) {
  // A rank that torchrun has forked keeps its handler, which turns SIGTERM into SignalException.
  if (rank.exception)
    return rank.exception->type == "KeyboardInterrupt" || rank.exception->type == "SignalException";
  return rank.signal == SIGTERM || rank.signal == SIGINT || rank.signal == SIGHUP;
}

// A peer's death does not cause these. Launchers do send SIGKILL, but only after a grace period.
bool killed_on_its_own(const Rank& rank) {
  constexpr std::array kSignals{SIGKILL, SIGSEGV, SIGBUS, SIGILL, SIGFPE};
  return rank.signal && std::ranges::count(kSignals, *rank.signal) != 0;
}

// NCCL's watchdog aborts the process without a word to the operation that timed out.
bool aborted_by_watchdog(const Rank& rank) {
  return rank.signal == SIGABRT && rank.ended && *rank.ended - rank.last_progress >= kStallWarning &&
         !rank.history.empty() && rank.history.back().has(op_flag::kDetached) &&
         rank.history.back().device != DeviceState::finished;
}

// A program that times out in NCCL, or loses a peer, aborts the communicator and exits with an error.
bool aborted_and_left(const Job& job, const Rank& rank, const RunFacts& run) {
  constexpr Duration kShortestPatience = 2s;
  if (rank.history.empty() || !crashed_at(rank, run) || was_asked_to_stop(rank)) return false;
  const Operation& last = rank.history.back();
  if (!last.aborted) return false;
  return last.ended - rank.last_progress >= kShortestPatience ||
         std::ranges::any_of(job.ranks | std::views::values, [&](const Rank* other) {
           const bool killed = other->signal && !was_asked_to_stop(*other);
           const auto crash = other != &rank ? crashed_at(*other, run) : std::nullopt;
           return crash && *crash < last.ended + (killed ? kNoticeDelay : 0s);
         });
}

// A call that throws at once has bad arguments, unless a peer had already gone.
bool is_victim(const Job& job, const std::map<int, const Operation*>& failures, const Rank& rank) {
  const Operation& failure = *failures.at(rank.number());
  if (failure.outcome == Outcome::failed && failure.kind != OpKind::create_group) return true;
  if (failure.ended - failure.issued >= kTogether) return true;
  return std::ranges::any_of(job.ranks | std::views::values, [&](const Rank* other) {
    if (other == &rank) return false;
    const Operation* theirs = failures.at(other->number());
    const bool killed = other->signal && !was_asked_to_stop(*other) && theirs == nullptr;
    const auto left = left_at(*other);
    return (left && *left < failure.ended + (killed ? kNoticeDelay : 0s)) ||
           (theirs != nullptr && theirs->outcome == Outcome::failed && theirs->ended < failure.ended);
  });
}

const Rank* first_to_end(const Job& job, const RunFacts& run) {
  const auto order = [](const Rank* rank) { return std::pair(rank->ended, was_asked_to_stop(*rank)); };
  const Rank* first = nullptr;
  for (const Rank* rank : job.ranks | std::views::values) {
    if (ended_badly(*rank, run) && (first == nullptr || order(rank) < order(first))) first = rank;
  }
  return first;
}

// A launcher that is told to stop passes the signal to every rank, before any has had an error.
std::optional<Time> stop_from_outside(const Job& job, const Fates& fates, const Rank* first,
                                      const RunFacts& run) {
  if (run.interrupted && first != nullptr && *first->ended > *run.interrupted - kInterruptLead &&
      *first->ended < *run.interrupted + kInterruptReach) {
    return *run.interrupted - kInterruptLead;
  }
  if (first == nullptr || !was_asked_to_stop(*first)) return std::nullopt;
  // An elastic launcher ends its ranks to admit a host. Their peers elsewhere fail before their own has
  // acted.
  if (first->identity.will_restart && job.spans_monitors())
    return crashed_at(*first, run).value_or(*first->ended) - kTogether;
  const bool with_others = std::ranges::any_of(job.ranks | std::views::values, [&](const Rank* other) {
    return other != first && was_asked_to_stop(*other) && !fates.failed_in.contains(other->number());
  });
  const bool last_one = std::ranges::all_of(job.ranks | std::views::values, [&](const Rank* other) {
    return other == first || (other->ended && other->ended < first->ended);
  });
  if (!with_others && !last_one && run.exit_status != 0) return std::nullopt;
  return crashed_at(*first, run).value_or(*first->ended) - kInterruptLead;
}

std::optional<Time> world_destroyed_at(const Rank& rank) {
  const auto world = std::find_if(rank.groups.rbegin(), rank.groups.rend(), std::mem_fn(&Group::is_world));
  return world == rank.groups.rend() ? std::nullopt : world->destroyed;
}

}  // namespace

std::optional<Time> left_at(const Rank& rank) {
  std::optional<Time> left = rank.ended;
  keep_earliest(left, rank.exit_called);
  if (rank.exception) keep_earliest(left, rank.exception->time);
  if (left) keep_earliest(left, world_destroyed_at(rank));
  return left;
}

bool is_exiting(const Rank& rank) {
  return !rank.ended && (rank.exception || rank.exit_called || world_destroyed_at(rank));
}

Fates find_fates(const Job& job, const RunFacts& run) {
  if (job.in_hindsight) return fates_in_hindsight(job, run);
  Fates fates;
  std::optional<Time> first_failure;
  std::map<int, const Operation*> failures;
  for (const auto& [number, rank] : job.ranks) failures[number] = unrecovered_failure(*rank);
  for (const auto& [number, failure] : failures) {
    if (failure == nullptr || !is_victim(job, failures, *job.rank(number))) continue;
    fates.failed_in[number] = failure;
    keep_earliest(first_failure, failure->ended);
  }

  const Rank* first = first_to_end(job, run);
  std::optional<Time> shutdown = stop_from_outside(job, fates, first, run);
  fates.stopped_from_outside = shutdown && (!first_failure || *shutdown <= *first_failure);
  if (first != nullptr) keep_earliest(shutdown, first->ended);
  fates.teardown = shutdown;
  keep_earliest(fates.teardown, first_failure);

  const auto before_the_rest = [&](const Rank& rank, Time time) {
    // A victim cannot have been the first to go, whatever its host's clock says.
    const bool after_a_victim =
        first != nullptr && !fates.stopped_from_outside && fates.failed_in.contains(first->number());
    return (!shutdown || time <= *shutdown + (after_a_victim ? clock_error(rank, *first) : 0s)) &&
           (!first_failure || left_at(rank) <= *first_failure + kNoticeDelay);
  };
  const auto killed_with_first = [&](const Rank& rank) {
    return first != nullptr && !fates.stopped_from_outside && !fates.failed_in.contains(first->number()) &&
           killed_on_its_own(*first) && rank.signal == first->signal &&
           rank.ended <= *first->ended + kTogether;
  };
  for (const auto& [number, rank] : job.ranks) {
    const auto crash = crashed_at(*rank, run);
    const auto left = left_at(*rank);
    Fate fate = Fate::ended;
    if (fates.failed_in.contains(number) || aborted_by_watchdog(*rank) || aborted_and_left(job, *rank, run)) {
      fate = fates.stopped_from_outside ? Fate::ended : Fate::gave_up;
    } else if (!left) {
      fate = Fate::alive;
    } else if (crash && (rank == first || !was_asked_to_stop(*rank)) &&
               (before_the_rest(*rank, *crash) || killed_with_first(*rank))) {
      fate = Fate::crashed;
    } else if (!crash && before_the_rest(*rank, *left)) {
      fate = Fate::finished;
    }
    fates.of_rank[number] = fate;
  }
  return fates;
}

std::optional<GroupKey> group_in_the_making(const Rank& rank) {
  if (rank.history.empty()) return std::nullopt;
  const Operation& last = rank.history.back();
  return last.kind == OpKind::create_group && last.outcome != Outcome::completed ? std::optional(last.group)
                                                                                 : std::nullopt;
}

Duration quiet_for(const Rank& rank, const Fates& fates) {
  const Time until = std::min(rank.ended.value_or(rank.observed), fates.teardown.value_or(Time::max()));
  return std::max(until - rank.last_progress, Duration{});
}

}  // namespace doctor
