#include "analyzer/diagnose/situation.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "analyzer/safe_text.hpp"
#include "analyzer/thresholds.hpp"
#include "analyzer/words.hpp"

namespace doctor {

Situation Situation::on_devices() const {
  Situation finer = *this;
  const auto is_seen = [](const Rank* rank) { return !rank->device.settings.empty(); };
  if (std::ranges::any_of(job.ranks | std::views::values, is_seen))
    finer.waits = find_waits_on_devices(job, fates);
  return finer;
}

Duration Situation::quiet(const std::vector<int>& ranks) const {
  std::optional<Duration> shortest;
  for (const int number : ranks) {
    if (const Rank* rank = job.rank(number); rank != nullptr && !rank->silent) {
      shortest = std::min(shortest.value_or(Duration::max()), quiet_for(*rank, fates));
    }
  }
  return shortest.value_or(Duration{});
}

bool Situation::settled(int rank) const {
  const Rank* found = job.rank(rank);
  return found != nullptr && found->current && (found->ended || found->unchanged_for >= kSecondLook);
}

bool Situation::died_waiting(const std::vector<int>& ranks) const {
  return std::ranges::any_of(ranks, [&](int rank) { return fates.of(rank) == Fate::gave_up; });
}

bool Situation::death_may_be_unseen() const {
  const auto too_soon = [&](const Rank* rank) {
    return rank->current && !rank->ended && fates.teardown && rank->observed < *fates.teardown + kSecondLook;
  };
  const auto lost_a_stranger = [](const std::vector<Wait>& held_by) {
    return held_by[0].failed && held_by[0].need->uncertain;
  };
  return (!run.over() && std::ranges::any_of(job.ranks | std::views::values, too_soon)) ||
         std::ranges::any_of(waits | std::views::values, lost_a_stranger);
}

bool Situation::anyone_blocked(const std::vector<int>& ranks) const {
  return std::ranges::any_of(ranks, [&](int rank) {
    return waits.contains(rank) &&
           (fates.of(rank) == Fate::alive || (fates.of(rank) == Fate::ended && fates.stopped_from_outside));
  });
}

void add_side(std::vector<Side>& sides, int rank, std::string doing, std::optional<Frame> location,
              std::optional<Frame> caller) {
  const auto same = std::ranges::find_if(sides, [&](const Side& side) {
    return side.doing == doing && side.location == location && side.caller == caller;
  });
  if (same != sides.end()) {
    same->ranks.push_back(rank);
  } else {
    sides.push_back({{rank}, std::move(doing), std::move(location), std::move(caller)});
  }
}

void add_waiting_sides(const Situation& situation, const std::vector<int>& ranks, Finding& finding) {
  std::map<const Need*, std::string> absent;
  for (const int rank : ranks) {
    const Wait& wait = main_wait(situation.waits.at(rank));
    finding.operations[rank] = {wait.operation->id, wait.operation->id};
    std::string doing = describe(situation.job, *wait.operation);
    doing += describe_device_state(*situation.job.rank(rank), *wait.operation);
    if (!wait.need->absent.empty() && !is_point_to_point(wait.operation->kind)) {
      std::string& names = absent[wait.need.get()];
      if (names.empty()) names = name_ranks(wait.need->absent);
      doing += ", waiting for " + names;
    }
    add_side(finding.sides, rank, std::move(doing), location_of(wait.operation->stack),
             caller_of(wait.operation->stack));
    finding.blocked_step = std::max<std::uint64_t>(finding.blocked_step.value_or(0), wait.operation->step);
  }
}

void blame_instead(std::vector<int> ranks, Finding& finding) {
  std::ranges::sort(ranks);
  const auto is_named = [&](int rank) { return std::ranges::binary_search(ranks, rank); };
  for (const int rank : std::exchange(finding.culprit_ranks, ranks)) finding.waiting_ranks.push_back(rank);
  std::erase_if(finding.waiting_ranks, is_named);
  std::ranges::sort(finding.waiting_ranks);
  finding.headline = divergence_at(finding.step.value_or(0), ranks, finding.waiting_ranks);
  std::ranges::stable_partition(finding.sides, [&](const Side& side) { return is_named(side.ranks[0]); });
  if (!is_named(finding.diff.peer) || is_named(finding.diff.rank)) return;
  std::swap(finding.diff.rank, finding.diff.peer);
  for (Diff::Row& row : finding.diff.rows) std::swap(row.own, row.peers);
}

bool grade_stall(const Situation& situation, Finding& finding) {
  if (situation.job.in_hindsight) return true;
  // Someone who interrupts a job after a short wait still wants to know what it was waiting for.
  constexpr std::chrono::seconds kWorthTellingOnInterrupt{2};
  const Duration timeout = situation.run.stall_timeout;
  const Duration warning = std::min<Duration>(kStallWarning, timeout);

  // The longest wait announces a stall, but it times out only if nobody in it is getting anywhere.
  Duration longest{};
  for (const int rank : finding.waiting_ranks) longest = std::max(longest, situation.quiet({rank}));
  std::vector<int> everyone = finding.waiting_ranks;
  everyone.insert(everyone.end(), finding.culprit_ranks.begin(), finding.culprit_ranks.end());
  finding.blocked_for = situation.quiet(everyone);

  const bool interrupted = situation.fates.stopped_from_outside;
  const bool died = longest >= warning
                        ? situation.fates.teardown.has_value()
                        : situation.died_waiting(finding.waiting_ranks) && !situation.death_may_be_unseen();
  if (!died && longest < (interrupted ? std::min<Duration>(kWorthTellingOnInterrupt, warning / 2) : warning))
    return false;
  finding.certainty = Certainty::suspected;
  finding.severity = died || finding.blocked_for >= timeout ? Severity::error : Severity::warning;
  finding.effect = died && !situation.anyone_blocked(finding.waiting_ranks) ? Effect::crash : Effect::stall;
  return true;
}

std::optional<Frame> location_of(const std::shared_ptr<const Stack>& stack) {
  return stack && !stack->users.empty() ? std::optional(stack->users[0]) : std::nullopt;
}

std::optional<Frame> caller_of(const std::shared_ptr<const Stack>& stack) {
  return stack ? stack->caller : std::nullopt;
}

std::string stack_command(const Situation& situation, const Rank* rank) {
  if (situation.run.over() || rank == nullptr || rank->ended || rank->state == ProcessState::unknown)
    return "";
  const char* command = rank->state == ProcessState::stopped ? "kill -CONT" : "py-spy dump --pid";
  if (!situation.job.spans_monitors()) return fmt::format("{} {}", command, rank->identity.pid);
  return fmt::format("ssh -- {} {} {}", shell_word(rank->identity.host), command, rank->identity.pid);
}

}  // namespace doctor
