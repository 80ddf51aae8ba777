#include "analyzer/cause/cycle.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analyzer/cause/control_flow.hpp"
#include "analyzer/cause/dropped_batch.hpp"
#include "analyzer/cause/slip.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

// Each rank of the cycle costs a walk through its group's history.
constexpr std::size_t kMostWalks = 8;

Suspect waiter(const Situation& situation, int rank) {
  return {situation.job.rank(rank), main_wait(situation.waits.at(rank)).operation};
}

std::vector<const Rank*> ranks_of(const Job& job, const std::vector<int>& numbers) {
  std::vector<const Rank*> ranks;
  for (const int number : numbers) ranks.push_back(job.rank(number));
  return ranks;
}

// The collectives that every member of the operation's group has issued.
Lineup line_up_before(const Job& job, int rank, const Operation& op) {
  std::vector<const Rank*> members;
  std::uint64_t issued = op.position;
  for (const int number : job.parties_of(rank, op)) {
    if (job.rank(number) == nullptr) return {};
    members.push_back(job.rank(number));
    issued = std::min(issued, issued_on(*members.back(), channel_of(op)).value_or(0));
  }
  return issued > 0 && members.size() > 1 ? line_up(members, op.group, issued - 1) : Lineup{};
}

// The finding as it would be if `rank` had slipped in the group that it waits in.
std::optional<Finding> with_slip_of(const Situation& situation, int rank, Finding& finding) {
  const Operation& blocked = *waiter(situation, rank).operation;
  if (!is_collective(blocked.kind)) return std::nullopt;
  const Lineup lineup = line_up_before(situation.job, rank, blocked);
  std::vector<bool> is_it;
  for (const Rank* member : lineup.ranks) is_it.push_back(member->number() == rank);
  const std::optional<std::size_t> row = find_slip(lineup, is_it);
  if (!row) return std::nullopt;
  const std::size_t own = std::ranges::find(is_it, true) - is_it.begin();
  const std::size_t peer = own == 0 ? 1 : 0;
  const std::vector<Suspect> parties = lineup.at(*row);
  const Operation& op = *parties[own].operation;

  Finding slipped = finding;
  slipped.summary = fmt::format(
      "The ranks parted at collective {} of {}. From there on each paired with the wrong one, until they "
      "waited for each other in a cycle.",
      op.position + 1, name_group(*situation.job.group(op.group)));
  const std::vector<int> at_fault =
      explain_paths({{rank}, parties[own]}, {{parties[peer].rank->number()}, parties[peer]},
                    situation.run.sources, slipped);
  finding.lines = slipped.lines;
  if (at_fault != std::vector{rank}) return std::nullopt;
  slipped.step = op.step;
  if (op.label) slipped.label = *op.label;
  slipped.operations[rank].diverged = op.id;
  slipped.diff = diff_around(situation.job, lineup, *row, own, peer);
  return slipped;
}

}  // namespace

bool explain_by_a_slip(const Situation& situation, const std::vector<int>& cycle, Finding& finding) {
  const std::vector<int> suspects = finding.culprit_ranks.empty() ? cycle : finding.culprit_ranks;
  if (finding.culprit_ranks.size() > 1) return false;
  for (const int rank : suspects | std::views::take(kMostWalks)) {
    std::optional<Finding> slipped = with_slip_of(situation, rank, finding);
    if (!slipped) continue;
    finding = std::move(*slipped);
    blame_instead({rank}, finding);
    return true;
  }
  return false;
}

bool explain_by_a_condition(const Situation& situation, const std::vector<int>& cycle, Finding& finding) {
  const Path culprits{finding.culprit_ranks, waiter(situation, finding.culprit_ranks[0])};
  for (const int rank : cycle | std::views::take(kMostWalks)) {
    const Path other{{rank}, waiter(situation, rank)};
    const Operation& awaited = *other.one.operation;
    if (std::ranges::count(main_wait(situation.waits.at(rank)).need->absent, culprits.ranks[0]) == 0 ||
        !is_collective(awaited.kind) || !is_in_each_step({{}, {culprits.one.rank, &awaited}}))
      continue;
    Finding decided = finding;
    explain_paths(other, culprits, situation.run.sources, decided);
    finding.lines = decided.lines;
    if (decided.pattern != "local_decision") return false;
    finding = std::move(decided);
    return true;
  }
  return false;
}

void explain_by_a_detour(const Situation& situation, Finding& finding) {
  const Path culprits{finding.culprit_ranks, waiter(situation, finding.culprit_ranks[0])};
  if (!is_collective(culprits.one.operation->kind) || is_in_each_step(culprits)) return;
  std::vector<int> absent = main_wait(situation.waits.at(culprits.ranks[0])).need->absent;
  std::ranges::sort(absent);
  const auto keeps_training = [&](int rank) {
    return situation.waits.contains(rank) && is_in_each_step({{rank}, waiter(situation, rank)});
  };
  if (absent.empty() || !std::ranges::all_of(absent, keeps_training)) return;
  if (const auto drop =
          find_dropped_batch(ranks_of(situation.job, culprits.ranks), ranks_of(situation.job, absent)))
    return explain_drop(*drop, finding);
  explain_paths(culprits, {absent, waiter(situation, absent[0])}, situation.run.sources, finding);
}

}  // namespace doctor
