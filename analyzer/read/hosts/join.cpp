#include "analyzer/read/hosts/join.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "analyzer/read/hosts/clocks.hpp"
#include "analyzer/threads.hpp"

namespace doctor {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxDamage = 8;
// Monitors that are killed together may have last saved this far apart.
constexpr Duration kKilledTogether = 12s;

Time last_look(const HostDump& dump) {
  Time last{};
  for (const Rank& rank : dump.evidence.ranks) last = std::max(last, rank.observed);
  return last;
}

bool carried_on(const HostDump& dump) {
  return dump.run.facts.over() || dump.evidence.run.monitored;
}

void mark_silent(Rank& rank) {
  rank.silent = true;
  rank.current = false;
  rank.state = ProcessState::unknown;
}

// Deaths that nobody watched pass for a stop from outside, but that would have reached the others too. These
// ranks went with their monitor, and only because it was on this machine do we know that they have ended.
void take_back_the_stop(Evidence& evidence) {
  const std::optional<Time> stop = std::exchange(evidence.run.interrupted, std::nullopt);
  for (Rank& rank : evidence.ranks) {
    if (!stop || rank.ended != stop || rank.exit_called || rank.exception) continue;
    rank.ended.reset();
    rank.observed = std::min(rank.observed, *stop);
    mark_silent(rank);
  }
}

void mark_silent_hosts(std::vector<HostDump>& dumps) {
  Time outlived_until{};
  for (const HostDump& dump : dumps)
    outlived_until = std::max(outlived_until, last_look(dump) - (carried_on(dump) ? 0s : kKilledTogether));
  const bool anyone_carried_on = std::ranges::any_of(dumps, carried_on);
  for (HostDump& dump : dumps) {
    RunFacts& run = dump.evidence.run;
    if (anyone_carried_on && !dump.run.facts.interrupted) take_back_the_stop(dump.evidence);
    if (!run.cut_short || last_look(dump) >= outlived_until) continue;
    run.cut_short = false;
    std::erase(dump.evidence.damage, kCutShort);
    for (Rank& rank : dump.evidence.ranks) {
      if (!rank.ended) mark_silent(rank);
    }
  }
}

RunFacts facts_of(const std::vector<HostDump>& dumps) {
  RunFacts all{.stall_timeout = {}};
  for (const HostDump& dump : dumps) {
    const RunFacts& run = dump.evidence.run;
    if (!dump.evidence.ranks.empty()) all.stall_timeout = std::max(all.stall_timeout, run.stall_timeout);
    if (run.exit_status && all.exit_status.value_or(0) == 0) all.exit_status = run.exit_status;
    if (run.interrupted) all.interrupted = std::min(all.interrupted.value_or(Time::max()), *run.interrupted);
    all.aborted = all.aborted || run.aborted;
    all.monitored = all.monitored || (run.monitored && !run.over());
    all.cut_short = all.cut_short || run.cut_short;
    all.sources.insert(run.sources.begin(), run.sources.end());
    all.gpu_faults.insert(all.gpu_faults.end(), run.gpu_faults.begin(), run.gpu_faults.end());
    if (all.ras_status.empty()) all.ras_status = run.ras_status;
  }
  for (const HostDump& dump : dumps) {
    if (all.aborted) all.stall_timeout = std::min(all.stall_timeout, dump.evidence.run.stall_timeout);
  }
  if (all.monitored || all.cut_short) all.exit_status.reset();
  all.cut_short = all.cut_short && !all.monitored;
  return all;
}

std::vector<std::string> damage_of(const std::vector<HostDump>& dumps) {
  std::vector<std::string> damage;
  for (const HostDump& dump : dumps) {
    for (const std::string& what : dump.evidence.damage)
      damage.push_back(fmt::format("In {}: {}", dump.folder.string(), what));
    const std::optional<int> status = dump.evidence.run.exit_status;
    if (dump.evidence.ranks.empty() && status.value_or(0) != 0 && !dump.evidence.run.aborted) {
      damage.push_back(fmt::format("In {}: The command exited with status {}, and no rank was traced.",
                                   dump.folder.string(), *status));
    }
  }
  if (damage.size() > kMaxDamage) {
    damage[kMaxDamage - 1] = fmt::format("There are {} more such.", damage.size() - kMaxDamage + 1);
    damage.resize(kMaxDamage);
  }
  return damage;
}

// As when one node is preempted.
void note_lone_interrupt(const std::vector<HostDump>& dumps, Evidence& evidence) {
  const auto was_first = [&](const HostDump& dump) {
    return dump.evidence.run.interrupted && *dump.evidence.run.interrupted < *evidence.run.interrupted + 1s;
  };
  if (dumps.size() < 2 || std::ranges::count_if(dumps, was_first) != 1) return;
  const auto& ranks = std::ranges::find_if(dumps, was_first)->evidence.ranks;
  if (!ranks.empty())
    evidence.notes.push_back(fmt::format("The first signal to stop came to {}.", ranks[0].identity.host));
}

}  // namespace

Evidence join_hosts(std::vector<HostDump> dumps) {
  const std::vector<ClockFit> fits = fit_clocks(dumps);
  std::size_t ranks = 0;
  for (const HostDump& dump : dumps) ranks += dump.evidence.ranks.size();
  for_each_index(dumps.size(), threads_for(ranks),
                 [&](std::size_t i) { shift_times(fits[i].shift, dumps[i].evidence); });
  mark_silent_hosts(dumps);
  Evidence evidence{.run = facts_of(dumps), .damage = damage_of(dumps)};
  note_lone_interrupt(dumps, evidence);
  if (dumps.size() > 1 && ranks > kRanksKeptWhole) {
    evidence.notes.push_back(
        fmt::format("In a job this large, about the last {} operations of each rank are compared.",
                    history_of_each(ranks)));
  }
  evidence.ranks.reserve(ranks);
  for (int monitor = 0; HostDump & dump : dumps) {
    for (Rank& rank : dump.evidence.ranks) {
      rank.monitor = monitor;
      if (rank.ended && !rank.signal && !rank.exit_code && dump.evidence.run.exit_status == 0)
        rank.exit_code = 0;
      evidence.ranks.push_back(std::move(rank));
    }
    dump.evidence = {};
    ++monitor;
  }
  return evidence;
}

std::vector<Finding> findings_of_reporter(const std::vector<HostDump>& dumps) {
  const auto last = std::ranges::max_element(dumps, {}, [](const HostDump& dump) { return dump.run.term; });
  return last != dumps.end() && last->run.term > 0 ? last->run.findings : std::vector<Finding>();
}

}  // namespace doctor
