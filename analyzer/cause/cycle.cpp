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

// The ranks that the culprits' collective waits for, if those go on training.
std::vector<int> left_in_training(const Situation& situation, const Path& culprits) {
  if (!is_collective(culprits.one.operation->kind)) return {};
  std::vector<int> absent = main_wait(situation.waits.at(culprits.ranks[0])).need->absent;
  std::ranges::sort(absent);
  const auto keeps_training = [&](int rank) {
    return situation.waits.contains(rank) && is_in_each_step({{rank}, waiter(situation, rank)});
  };
  return std::ranges::all_of(absent, keeps_training) ? absent : std::vector<int>{};
}

Path culprits_of(const Situation& situation, const Finding& finding) {
  return {finding.culprit_ranks, waiter(situation, finding.culprit_ranks[0])};
}

bool is_further_down_one_function(const Path& own, const Path& other, const Sources& sources) {
  const View view = view_of(own, other, sources);
  return view.in_sight && view.calls[0].line > view_of(other, own, sources).calls[0].line;
}

bool differ_in_group_alone(const Operation& one, const Operation& other) {
  return one.group != other.group && one.kind == other.kind && one.bytes() == other.bytes() &&
         one.step == other.step && !one.label && !other.label;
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

bool explain_by_a_drop(const Situation& situation, const std::vector<int>& cycle, Finding& finding) {
  std::vector<std::vector<int>> suspects{finding.culprit_ranks};
  if (finding.culprit_ranks.empty()) {
    if (cycle.size() != 2) return false;
    suspects = {{cycle[0]}, {cycle[1]}};
  }
  for (const std::vector<int>& ranks : suspects) {
    const std::vector<int> absent = left_in_training(situation, {ranks, waiter(situation, ranks[0])});
    const auto drop = find_dropped_batch(ranks_of(situation.job, ranks), ranks_of(situation.job, absent));
    if (!drop) continue;
    blame_instead(ranks, finding);
    explain_drop(*drop, finding);
    return true;
  }
  return false;
}

bool explain_by_a_condition(const Situation& situation, const std::vector<int>& cycle, Finding& finding) {
  const Path culprits = culprits_of(situation, finding);
  for (const int rank : cycle | std::views::take(kMostWalks)) {
    const Path other{{rank}, waiter(situation, rank)};
    const Operation& awaited = *other.one.operation;
    if (std::ranges::count(main_wait(situation.waits.at(rank)).need->absent, culprits.ranks[0]) == 0 ||
        !is_collective(awaited.kind) || !is_in_each_step({{}, {culprits.one.rank, &awaited}}))
      continue;
    Finding decided = finding;
    explain_paths(other, culprits, situation.run.sources, decided);
    finding.lines = decided.lines;
    // Within one step, one that is left out looks like one that is put off, but not until after the model's,
    // nor once the rank is past its line.
    const bool left_out = decided.pattern == "skipped_collective" &&
                          ((culprits.one.operation->label && !awaited.label) ||
                           is_further_down_one_function(culprits, other, situation.run.sources));
    if (decided.pattern != "local_decision" && !left_out) return false;
    finding = std::move(decided);
    if (differ_in_group_alone(awaited, *culprits.one.operation))
      finding.advice +=
          " If both paths are meant to issue this one, check its `group`: they are in different groups.";
    return true;
  }
  return false;
}

bool explain_by_a_detour(const Situation& situation, Finding& finding) {
  const Path culprits = culprits_of(situation, finding);
  const std::vector<int> absent = left_in_training(situation, culprits);
  if (absent.empty() || is_in_each_step(culprits)) return false;
  explain_paths(culprits, {absent, waiter(situation, absent[0])}, situation.run.sources, finding);
  return true;
}

void explain_by_a_rare_collective(const Situation& situation, const std::vector<int>& cycle,
                                  Finding& finding) {
  if (finding.pattern != "group_order") return;
  for (const int rank : cycle | std::views::take(kMostWalks)) {
    Path rare{.one = waiter(situation, rank)};
    if (rare.one.operation->label || is_in_each_step(rare)) continue;
    std::ranges::copy_if(situation.waits | std::views::keys, std::back_inserter(rare.ranks), [&](int other) {
      return waiter(situation, other).operation->site() == rare.one.operation->site();
    });
    const std::vector<int> absent = left_in_training(situation, rare);
    if (absent.empty()) continue;
    Finding decided = finding;
    explain_paths(rare, {absent, waiter(situation, absent[0])}, situation.run.sources, decided);
    finding.lines = decided.lines;
    if (decided.pattern != "local_decision" && decided.pattern != "skipped_collective") return;
    finding = std::move(decided);
    if (finding.culprit_ranks.empty() && absent.size() < rare.ranks.size()) blame_instead(absent, finding);
    return;
  }
}

void explain_by_a_test_for_rank_0(const Situation& situation, const std::vector<int>& cycle,
                                  Finding& finding) {
  if (cycle[0] != 0) return;
  Path first{.one = waiter(situation, 0)};
  Path rest;
  for (const int rank : cycle) {
    const Suspect one = waiter(situation, rank);
    Path& side = one.operation->site() == first.one.operation->site() ? first : rest;
    if (side.ranks.empty()) side.one = one;
    if (!is_collective(one.operation->kind) || one.operation->site() != side.one.operation->site()) return;
    side.ranks.push_back(rank);
  }
  if (rest.ranks.empty() || (!finding.culprit_ranks.empty() && finding.culprit_ranks != first.ranks)) return;
  Finding decided = finding;
  const std::vector<int> at_fault = explain_paths(first, rest, situation.run.sources, decided);
  finding.lines = decided.lines;
  if (at_fault != first.ranks) return;
  finding = std::move(decided);
  finding.step = first.one.operation->step;
  blame_instead(at_fault, finding);
}

}  // namespace doctor
