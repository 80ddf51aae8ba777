// In hindsight, three things single out a rank that holds the others up. Two ranks may fail at once, in
// different ways, so all three are looked for.
//
// - It has not issued what others are in, and has nothing pending itself.
// - Collectives that it still has pending have completed on its peers. They cannot have without its part, so
//   its GPU did the work, and then an error kept the rank from learning so.
// - It is held at the same operation as others that run the same program. Hosts run ahead of their GPUs to
//   the next synchronisation, which is the same for them all, and its host stopped short of theirs.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "analyzer/cause/advice.hpp"
#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/hindsight.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

// The others cannot complete one of these without every member.
bool needs_everyone(OpKind kind) {
  return kind == OpKind::all_reduce || kind == OpKind::all_gather || kind == OpKind::reduce_scatter ||
         kind == OpKind::all_to_all || kind == OpKind::barrier;
}

std::vector<const Operation*> pending_collectives(const Rank& rank) {
  std::vector<const Operation*> pending;
  for (const OpenOperation& open : rank.open) {
    const Operation& op = open.operation;
    if (is_collective(op.kind) && op.position != kNoPosition && !open.has(open_flag::kUnwatched))
      pending.push_back(&op);
  }
  return pending;
}

struct Absences {
  std::set<int> ranks;
  const Operation* awaited = nullptr;
  int waiter = 0;
};

Absences find_absent(const Situation& situation) {
  Absences absent;
  const auto add = [&](int rank, int waiter, const Operation& op) {
    if (situation.waits.contains(rank) || !absent.ranks.insert(rank).second || absent.awaited != nullptr)
      return;
    absent.awaited = &op;
    absent.waiter = waiter;
  };
  std::set<const Need*> seen;
  for (const auto& [waiter, waits] : situation.waits) {
    for (const Wait& wait : waits) {
      if (!seen.insert(wait.need.get()).second) continue;
      for (const int rank : wait.need->absent) add(rank, waiter, *wait.operation);
    }
  }
  // What is first in line may be a receive that was posted early, so those behind it count too.
  std::map<GroupKey, std::pair<int, const Operation*>> furthest;
  for (const int waiter : situation.waits | std::views::keys) {
    for (const Operation* op : pending_collectives(*situation.job.rank(waiter))) {
      auto& last = furthest.try_emplace(op->group, waiter, op).first->second;
      if (op->position > last.second->position) last = {waiter, op};
    }
  }
  for (const auto& [number, rank] : situation.job.ranks) {
    for (const auto& [channel, issued] : rank->issued) {
      const auto last = channel.lane == Lane::collective ? furthest.find(channel.group) : furthest.end();
      if (last != furthest.end() && issued <= last->second.second->position)
        add(number, last->second.first, *last->second.second);
    }
  }
  return absent;
}

// How many collectives have completed on the member that has got furthest, among those that now wait.
std::map<GroupKey, std::uint64_t> most_completed(const Situation& situation) {
  std::map<GroupKey, std::uint64_t> most;
  for (const int number : situation.waits | std::views::keys) {
    const Rank& rank = *situation.job.rank(number);
    std::map<GroupKey, std::uint64_t> completed;
    for (const OpenOperation& open : rank.open) {
      const Operation& op = open.operation;
      if (is_collective(op.kind) && op.position != kNoPosition) completed.try_emplace(op.group, op.position);
    }
    for (const auto& [channel, issued] : rank.issued) {
      if (channel.lane == Lane::collective && rank.identity.tracer != "log")
        completed.try_emplace(channel.group, issued);
    }
    for (const auto& [group, count] : completed) most[group] = std::max(most[group], count);
  }
  return most;
}

// A member that fails in the middle of a collective can leave it complete on some ranks only. So being one
// behind counts only where nobody is further behind, and most are not behind at all.
std::set<int> find_overtaken(const Situation& situation) {
  const auto most = most_completed(situation);
  std::set<int> overtaken;
  std::map<GroupKey, std::vector<int>> behind;
  for (const int number : situation.waits | std::views::keys) {
    const Rank& rank = *situation.job.rank(number);
    std::vector<GroupKey> groups;
    for (const Operation* op : pending_collectives(rank)) {
      const std::uint64_t completed = most.at(op->group);
      const bool plausible = completed <= issued_on(rank, {op->group}).value_or(0);
      if (needs_everyone(op->kind) && op->position < completed && plausible && !op->has(op_flag::kGloo))
        groups.push_back(op->group);
    }
    if (groups.size() > 1) overtaken.insert(number);
    for (const GroupKey group : std::set(groups.begin(), groups.end())) behind[group].push_back(number);
  }
  std::set<int> found = overtaken;
  for (const auto& [key, ranks] : behind) {
    const Group* group = situation.job.group(key);
    if (group == nullptr || std::ranges::any_of(ranks, [&](int rank) { return overtaken.contains(rank); }))
      continue;
    const auto waiting =
        std::ranges::count_if(*group->members, [&](int rank) { return situation.waits.contains(rank); });
    const bool all_there = std::ranges::all_of(
        *group->members, [&](int rank) { return rank == kUnknownMember || situation.waits.contains(rank); });
    const bool dumped = situation.job.rank(ranks[0])->identity.tracer != "log";
    if (all_there && 2 * std::ssize(ranks) < waiting + (dumped ? 1 : 0))
      found.insert(ranks.begin(), ranks.end());
  }
  return found;
}

// Ranks that have issued as many operations, of all groups, before the same collective run the same program.
// Rank 0 often synchronises by itself, to log, and then so may the first rank of every node.
std::set<int> find_stopped_hosts(const Situation& situation) {
  std::map<std::tuple<GroupKey, std::uint64_t, std::uint64_t>, std::vector<const Rank*>> cohorts;
  for (const int number : situation.waits | std::views::keys) {
    const Rank* rank = situation.job.rank(number);
    const auto pending = pending_collectives(*rank);
    if (rank->identity.tracer == "flight_recorder" && !pending.empty() && !pending[0]->has(op_flag::kGloo))
      cohorts[{pending[0]->group, pending[0]->position, pending[0]->id}].push_back(rank);
  }
  const auto last_id = [](const Rank* rank) { return rank->history.back().id; };
  std::set<int> stopped;
  for (const auto& cohort : cohorts | std::views::values) {
    const std::uint64_t furthest = last_id(std::ranges::max(cohort, {}, last_id));
    std::vector<int> short_of_it;
    for (const Rank* rank : cohort) {
      if (last_id(rank) < furthest) short_of_it.push_back(rank->number());
    }
    if (2 * short_of_it.size() <= cohort.size() && std::ranges::count(short_of_it, 0) == 0)
      stopped.insert(short_of_it.begin(), short_of_it.end());
  }
  return stopped;
}

// Most of a group does not get stuck at one place by chance. It is likelier that the rest went further.
bool most_are_absent(const Situation& situation, const Absences& absent) {
  const std::vector<int> parties = situation.job.parties_of(absent.waiter, *absent.awaited);
  const auto count = std::ranges::count_if(parties, [&](int rank) { return absent.ranks.contains(rank); });
  return count > 1 && 2 * count > std::ssize(parties) - std::ranges::count(parties, kUnknownMember);
}

Finding few_went_on(const Situation& situation, const Absences& absent) {
  const std::vector<int> others(absent.ranks.begin(), absent.ranks.end());
  Finding finding =
      cannot_tell(situation, FindingKind::collective_mismatch, "",
                  fmt::format("{} not issued {}, and had nothing pending.", ranks_that(others, "had"),
                              describe(situation.job, *absent.awaited)));
  for (const int rank : others) add_side(finding.sides, rank, "not in it", std::nullopt);
  finding.headline = ranks_that(finding.waiting_ranks, "issued a collective that most ranks did not.");
  finding.location = location_of(absent.awaited->stack);
  finding.severity = shows_failure(situation) ? Severity::error : Severity::warning;
  if (finding.waiting_ranks != std::vector{0}) {
    finding.summary += " The evidence does not show which side is wrong.";
    return finding;
  }
  finding.culprit_ranks = std::exchange(finding.waiting_ranks, {});
  advise(Pattern::rank_only_collective, situation.job.rank(0)->traits, finding);
  return finding;
}

void add_absent(const Situation& situation, const Absences& absent, Finding& finding) {
  const std::vector<int> ranks(absent.ranks.begin(), absent.ranks.end());
  for (const int number : ranks) {
    const Rank* rank = situation.job.rank(number);
    const Operation* last = rank != nullptr && !rank->history.empty() ? &rank->history.back() : nullptr;
    add_side(
        finding.sides, number,
        last != nullptr ? "nothing pending; last in " + describe(situation.job, *last) : "nothing pending",
        last != nullptr ? location_of(last->stack) : std::nullopt);
  }
  finding.location = location_of(absent.awaited->stack);
  const Operation& op = *absent.awaited;
  const std::string awaited = op.kind == OpKind::unknown ? "operation" : describe(situation.job, op);
  finding.summary =
      is_point_to_point(op.kind)
          ? fmt::format(
                "{} not posted messages that others wait for, such as the counterpart of rank {}'s {}.",
                ranks_that(ranks, "has", "have"), absent.waiter, awaited)
          : fmt::format("{} not issued the {}, which others wait in.", ranks_that(ranks, "has", "have"),
                        awaited);
  finding.advice =
      "Find what that rank does after its last operation: a slow evaluation, checkpoint or data set, a lock, "
      "or a branch of its own. If it is slow by design, raise the group's timeout.";
}

}  // namespace

std::vector<Finding> diagnose_fallen_behind(const Situation& situation) {
  const Absences absent = find_absent(situation);
  if (absent.awaited != nullptr && most_are_absent(situation, absent))
    return {few_went_on(situation, absent)};
  const std::set<int> overtaken = find_overtaken(situation);
  std::set<int> stopped = find_stopped_hosts(situation);
  std::erase_if(stopped, [&](int rank) { return overtaken.contains(rank); });
  std::set<int> culprits = absent.ranks;
  culprits.insert(overtaken.begin(), overtaken.end());
  culprits.insert(stopped.begin(), stopped.end());
  // In a log that merely stops, some ranks are always ahead.
  const bool failed = shows_failure(situation);
  if (culprits.empty() || (!failed && 2 * std::ssize(culprits) >= situation.job.size)) return {};

  Finding finding{.kind = FindingKind::missing_rank,
                  .severity = failed ? Severity::error : Severity::warning,
                  .culprit_ranks = {culprits.begin(), culprits.end()},
                  .key = "behind"};
  if (absent.awaited != nullptr) add_absent(situation, absent, finding);
  const auto add = [&](const std::set<int>& ranks, const char* doing, const char* sentence) {
    if (ranks.empty()) return;
    for (const int rank : ranks) {
      const Operation& op = *pending_collectives(*situation.job.rank(rank))[0];
      add_side(finding.sides, rank, fmt::format("{}, {}", describe(situation.job, op), doing),
               location_of(op.stack));
    }
    finding.summary +=
        (finding.summary.empty() ? "On " : " On ") + name_ranks({ranks.begin(), ranks.end()}) + sentence;
    if (finding.advice.empty())
      finding.advice =
          "Look for a CUDA error in that rank's own output, and for Xid errors in its host's dmesg.";
  };
  add(overtaken, "which its peers have completed",
      ", collectives are still pending that have completed on the other members. An error on the GPU does "
      "that.");
  add(stopped, "with less queued behind it",
      ", the host stopped issuing sooner than on the ranks that are held at the same place.");
  if (!failed) finding.summary += " The log shows no failure, so this holds only if the job had stopped.";
  std::ranges::copy_if(situation.waits | std::views::keys, std::back_inserter(finding.waiting_ranks),
                       [&](int rank) { return !culprits.contains(rank); });
  add_waiting_sides(situation, finding.waiting_ranks, finding);
  finding.headline = culprits.size() == absent.ranks.size()
                         ? ranks_that(finding.culprit_ranks, "is missing.", "are missing.")
                         : ranks_that(finding.culprit_ranks, "fell behind.");
  return {finding};
}

}  // namespace doctor
