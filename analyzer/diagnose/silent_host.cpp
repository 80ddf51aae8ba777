// One host's monitor stopped writing, while the others went on.
//
// The host may be dead, or only its monitor, or its way to the shared folder. The job itself tells which. If
// operations that need that host's ranks went on finishing, the ranks outlived their monitor, and a later
// wait for them is not known to be their fault. If the job stopped when the host fell silent, it is the
// cause.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <ranges>

#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/thresholds.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

struct Silence {
  std::vector<int> ranks;
  std::vector<int> lost;  // those of them that have given no sign of life since
  Time since{};           // the last look at any of those
};

// A host may have lived this much longer than its last saved look.
Duration unsaved_time(const Job& job) {
  return save_interval(job.size) + std::chrono::seconds(2);
}

// Remembers its answer for each group, as all the members ask.
class SilentParties {
 public:
  explicit SilentParties(const Job& job) : job_(job) {}

  bool in(int rank, const Operation& op) {
    const auto any = [&] {
      return std::ranges::any_of(job_.parties_of(rank, op), [&](int party) {
        return job_.rank(party) != nullptr && job_.rank(party)->silent;
      });
    };
    if (is_point_to_point(op.kind)) return any();
    const auto [known, is_new] = groups_.try_emplace(op.group);
    if (is_new) known->second = any();
    return known->second;
  }

 private:
  const Job& job_;
  std::map<GroupKey, bool> groups_;
};

Silence find_silence(const Job& job) {
  Silence silence;
  for (const auto& [number, rank] : job.ranks) {
    if (rank->silent) silence.ranks.push_back(number);
  }
  if (silence.ranks.empty()) return silence;
  SilentParties parties(job);
  Time alive_at{};
  for (const auto& [number, rank] : job.ranks) {
    for (const Operation& op : rank->history | std::views::reverse) {
      if (op.issued <= alive_at) break;
      const bool finished = op.outcome == Outcome::completed || op.device == DeviceState::finished;
      if (finished && parties.in(number, op)) alive_at = op.issued;
    }
  }
  for (const int number : silence.ranks) {
    const Time observed = job.rank(number)->observed;
    if (observed + unsaved_time(job) < alive_at) continue;
    silence.lost.push_back(number);
    silence.since = std::max(silence.since, observed);
  }
  return silence;
}

// Where a device does not say how far it has got, any operation on it may be the one that holds the rank.
std::vector<int> ranks_held(const Situation& situation) {
  SilentParties parties(situation.job);
  std::vector<int> held;
  for (const auto& [number, rank] : situation.job.ranks) {
    if (rank->silent || rank->history.empty()) continue;
    const auto waits = situation.waits.find(number);
    const Operation& op =
        waits != situation.waits.end() ? *main_wait(waits->second).operation : rank->history.back();
    const bool hidden = op.has(op_flag::kDetached) && op.device == DeviceState::unknown;
    if ((waits != situation.waits.end() || hidden) && parties.in(number, op)) held.push_back(number);
  }
  const std::vector<int> further = ranks_waiting_for(situation.waits, held);
  held.insert(held.end(), further.begin(), further.end());
  std::ranges::sort(held);
  return held;
}

// A launcher that loses a host ends its ranks, and a rank that loses the store raises.
bool crashed_by_itself(const Situation& situation, const Rank& rank) {
  if (situation.fates.of(rank.number()) != Fate::crashed) return false;
  if (!rank.exception) return rank.signal != SIGTERM;
  return rank.exception->type != "SignalException" && rank.exception->type.find("Dist") == std::string::npos;
}

bool job_was_ending(const Situation& situation, const Silence& silence) {
  return situation.fates.teardown.value_or(Time::max()) < silence.since ||
         situation.run.interrupted.value_or(Time::max()) < silence.since + unsaved_time(situation.job);
}

void explain(const Situation& situation, const Silence& silence, Finding& finding) {
  const std::vector<int>& ranks = silence.lost.empty() ? silence.ranks : silence.lost;
  const std::string hosts = name_hosts(situation.job, ranks);
  finding.sides.insert(finding.sides.begin(), {ranks, "nothing has come from " + hosts});
  if (silence.lost.empty()) {
    finding.headline = fmt::format("The job is held by ranks that cannot be seen, on {}.", hosts);
    finding.summary = fmt::format(
        "The monitor there fell silent, and {} went on without it. The others are now waiting, for that host "
        "or for the network.",
        name_ranks(ranks));
    finding.advice =
        "Run `nccl-doctor analyze` with this folder on that host, where the ranks' records are still in "
        "memory.";
    return;
  }
  finding.headline =
      fmt::format("{} silent at step {}, on {}.", ranks_that(ranks, "went"), *finding.step, hosts);
  finding.summary = fmt::format(
      "Nothing more has come from {}, while the other hosts still write to the shared folder. No operation "
      "that needs {} has finished since.",
      hosts, name_ranks(ranks));
  finding.advice =
      "See whether that host is up, and can reach the network and the shared folder. If it has failed, "
      "restart the job without it.";
}

std::vector<Finding> finding_for(const Situation& situation, const Silence& silence, std::vector<int> held) {
  Finding finding{.kind = silence.lost.empty() ? FindingKind::missing_rank : FindingKind::rank_died,
                  .culprit_ranks = silence.lost,
                  .waiting_ranks = std::move(held),
                  .pattern = "silent_host",
                  .key = "silent"};
  const bool stalled = grade_stall(situation, finding);
  const bool came_down = situation.fates.teardown && !situation.run.interrupted &&
                         (!silence.lost.empty() || situation.died_waiting(finding.waiting_ranks));
  if (!stalled && !came_down) return {};
  if (came_down) {
    finding.severity = Severity::error;
    finding.effect = situation.anyone_blocked(finding.waiting_ranks) ? Effect::stall : Effect::crash;
  }
  std::vector<int> seen_waiting;
  std::ranges::copy_if(finding.waiting_ranks, std::back_inserter(seen_waiting),
                       [&](int rank) { return situation.waits.contains(rank); });
  add_waiting_sides(situation, seen_waiting, finding);
  // The silent host's own count is from its last save.
  finding.step = finding.blocked_step.value_or(situation.job.rank(silence.ranks[0])->steps);
  explain(situation, silence, finding);
  return {finding};
}

}  // namespace

std::vector<Finding> diagnose_silent_host(const Situation& situation) {
  const Silence silence = find_silence(situation.job);
  const auto own_fault = [&](const Rank* rank) { return crashed_by_itself(situation, *rank); };
  if (silence.lost.empty() || job_was_ending(situation, silence) ||
      std::ranges::any_of(situation.job.ranks | std::views::values, own_fault)) {
    return {};
  }
  std::vector<int> held = ranks_held(situation);
  const bool began_with_it = std::ranges::any_of(held, [&](int rank) {
    return silence.since <= situation.job.rank(rank)->last_progress + unsaved_time(situation.job);
  });
  if (!began_with_it && !situation.fates.teardown) return {};
  return finding_for(situation, silence, std::move(held));
}

std::vector<Finding> diagnose_wait_for_silent_host(const Situation& situation) {
  const Silence silence = find_silence(situation.job);
  if (silence.ranks.empty() || job_was_ending(situation, silence)) return {};
  std::vector<int> held = ranks_held(situation);
  return held.empty() ? std::vector<Finding>() : finding_for(situation, silence, std::move(held));
}

}  // namespace doctor
