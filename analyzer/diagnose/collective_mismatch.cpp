// Members issued incompatible operations at one position. Both are on record, so this needs no timeout.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analyzer/compatibility.hpp"
#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/matching.hpp"
#include "analyzer/skipped_module.hpp"
#include "analyzer/thresholds.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

using Indices = std::vector<std::size_t>;

const Operation& operation_of(const Conflict& conflict, std::size_t party) {
  return *conflict.parties[party].operation;
}

// The first party of each side of the disagreement.
std::pair<const Operation&, const Operation&> two_sides(const Conflict& conflict) {
  const auto [a, b] =
      conflict.camps.empty() ? conflict.pairs[0] : std::pair(conflict.camps[0][0], conflict.camps[1][0]);
  return {operation_of(conflict, a), operation_of(conflict, b)};
}

// The camp whose ranks, compared with their own earlier steps, are the ones that changed.
Indices break_tie(const Conflict& conflict, const std::vector<Indices>& camps) {
  std::vector<Suspect> suspects;
  for (const Indices& camp : camps) suspects.push_back(conflict.parties[camp[0]]);
  auto changed = who_changed_arguments(suspects);
  if (!changed) changed = who_broke_routine(suspects);
  for (const Indices& camp : camps) {
    if (changed && conflict.parties[camp[0]].rank->number() == changed->rank) return camp;
  }
  return {};
}

// In an all_to_all, the one party that is in every pair that disagrees.
Indices blame_pairs(const Conflict& conflict) {
  std::vector<Indices> common;
  for (const std::size_t party : std::set{conflict.pairs[0].first, conflict.pairs[0].second}) {
    if (std::ranges::all_of(conflict.pairs,
                            [&](auto pair) { return pair.first == party || pair.second == party; })) {
      common.push_back({party});
    }
  }
  if (common.size() == 2) return break_tie(conflict, common);
  return common.empty() ? Indices{} : common[0];
}

Indices blame(const Situation& situation, const Conflict& conflict) {
  if (conflict.camps.empty()) return blame_pairs(conflict);
  // Members that are still on their way may yet swing the vote.
  const bool is_message = is_point_to_point(operation_of(conflict, 0).kind);
  const std::size_t to_come = is_message ? 0 : conflict.group->members->size() - conflict.parties.size();
  const bool over = situation.fates.teardown || situation.quiet(*conflict.group->members) >= kStallWarning;
  const std::size_t lead = conflict.camps[0].size() - conflict.camps[1].size();
  if (lead > (over ? 0 : to_come)) {
    Indices rest;
    for (std::size_t i = 1; i < conflict.camps.size(); ++i)
      rest.insert(rest.end(), conflict.camps[i].begin(), conflict.camps[i].end());
    return rest;
  }
  return to_come == 0 || over ? break_tie(conflict, conflict.camps) : Indices{};
}

struct Explanation {
  std::string differs;
  std::string advice;
};

Explanation explain(const Conflict& conflict) {
  if (conflict.camps.empty()) {
    const auto [sender, receiver] = conflict.pairs[0];
    const auto rank = [&](std::size_t party) { return conflict.parties[party].rank->number(); };
    const auto member = [&](std::size_t party) {
      return rank_in_group(*conflict.group, rank(party)).value_or(0);
    };
    return {fmt::format("rank {} sends {} bytes to rank {}, which expects {}", rank(sender),
                        bytes_sent(operation_of(conflict, sender), member(receiver)), rank(receiver),
                        bytes_expected(operation_of(conflict, receiver), member(sender))),
            "Exchange the split sizes first, so that each rank expects what the other sends."};
  }
  const auto [a, b] = two_sides(conflict);
  if (is_point_to_point(a.kind)) {
    return {"the message does not fit the receiver's buffer",
            "Send the size first, or use the same size on both sides."};
  }
  const bool elsewhere = a.site() != b.site() || (a.label && b.label && *a.label != *b.label);
  if (a.kind != b.kind || (elsewhere && a.bytes() != b.bytes() && a.kind != OpKind::broadcast)) {
    return {"the ranks are in different collectives",
            "Every member must issue the same collectives in the same order. Look for a branch, an early "
            "exit or a loop length that depends on the rank or on its data."};
  }
  if (a.peer != b.peer) return {"the ranks name different roots", "Pass the same root on every rank."};
  if (a.reduction != b.reduction)
    return {"the ranks use different reductions", "Pass the same ReduceOp on every rank."};
  if (a.dtype != b.dtype) return {"the ranks' dtypes differ", "Cast the tensor to one dtype on every rank."};
  return {"the ranks' sizes differ",
          "Pad the tensor to one size on every rank, or reduce it to a scalar first."};
}

void find_effect(const Situation& situation, const Conflict& conflict, const std::vector<int>& ranks,
                 Finding& finding) {
  finding.blocked_for = situation.quiet(ranks);
  if (conflict.completes) {
    finding.effect = Effect::wrong_data;
  } else if (situation.fates.teardown && !situation.fates.stopped_from_outside) {
    finding.effect = Effect::crash;
  } else {
    // On a device, sizes that differ may hang or may complete with garbage, and we cannot see which.
    const auto [a, b] = two_sides(conflict);
    finding.effect = a.has(op_flag::kDetached) && a.kind == b.kind ? Effect::stall : Effect::hang;
  }
}

void explain_skip(const Conflict& conflict, const Skip& skip, Finding& finding) {
  const std::uint64_t position = skip.parties[0].operation->position;
  if (skip.due) finding.label = skip.due;
  const std::string what = skip.due ? ranks_that(finding.culprit_ranks, "skipped " + skip.due->module)
                                    : "The ranks ran different modules";
  finding.summary = fmt::format("{} in {}, at collective {} of {}.", what, finding.label->phase, position + 1,
                                name_group(*conflict.group));
  if (position != conflict.position) {
    finding.summary += fmt::format(
        " From there on the ranks exchanged the wrong modules' data, until collective {} did not fit.",
        conflict.position + 1);
  }
  finding.advice =
      "Run the module on every rank, even with no input, or shard its parent as one leaf module.";
}

Finding finding_for(const Situation& situation, const Conflict& conflict) {
  Finding finding{.kind = FindingKind::collective_mismatch, .certainty = Certainty::proven};
  const auto skip = find_skipped_module(conflict);
  const Indices culprits = skip ? skip->skippers : blame(situation, conflict);
  const std::vector<Suspect>& at_divergence = skip ? skip->parties : conflict.parties;
  std::vector<int> ranks;
  const auto add_party = [&](std::size_t party) {
    const Operation& op = *at_divergence[party].operation;
    ranks.push_back(conflict.parties[party].rank->number());
    add_side(finding.sides, ranks.back(), describe(situation.job, op), location_of(op.stack));
    finding.blocked_step =
        std::max<std::uint64_t>(finding.blocked_step.value_or(0), operation_of(conflict, party).step);
  };
  std::ranges::for_each(culprits, add_party);
  finding.culprit_ranks = ranks;
  std::ranges::sort(finding.culprit_ranks);
  for (std::size_t party = 0; party < conflict.parties.size(); ++party) {
    if (std::ranges::count(culprits, party) == 0) add_party(party);
  }
  find_effect(situation, conflict, ranks, finding);
  if (conflict.completes) {
    finding.blocked_step.reset();
  } else {
    std::set<int> waiting(ranks.begin(), ranks.end());
    for (const int rank : ranks_waiting_for(situation.waits, ranks)) waiting.insert(rank);
    for (const int rank : finding.culprit_ranks) waiting.erase(rank);
    finding.waiting_ranks.assign(waiting.begin(), waiting.end());
  }

  const Operation& shown = *at_divergence[culprits.empty() ? 0 : culprits[0]].operation;
  const auto [differs, advice] = explain(conflict);
  finding.step = shown.step;
  finding.location = location_of(shown.stack);
  if (shown.label) finding.label = *shown.label;
  finding.headline =
      culprits.empty()
          ? fmt::format("{} at step {}.", ranks_that(ranks, "disagree"), shown.step)
          : fmt::format("{} at step {}.", ranks_that(finding.culprit_ranks, "diverged"), shown.step);
  finding.summary =
      fmt::format("At {} {} of {}, {}.", is_point_to_point(shown.kind) ? "message" : "collective",
                  conflict.position + 1, name_group(*conflict.group), differs);
  finding.advice = advice;
  if (skip) explain_skip(conflict, *skip, finding);
  if (conflict.completes) finding.summary += " It does not block, so the job goes on with wrong data.";
  if (culprits.empty()) finding.summary += " The evidence does not show which side is wrong.";
  finding.key = fmt::format("{}/{}/{}", conflict.group->world, name_group(*conflict.group),
                            conflict.completes ? "completed" : std::to_string(conflict.position));
  return finding;
}

}  // namespace

// One fault can show in several groups, so only the first conflict of each sort is reported: the first
// that names someone, if any does.
std::vector<Finding> diagnose_collective_mismatch(const Situation& situation) {
  std::vector<Conflict> conflicts = find_conflicts(situation.job);
  std::ranges::sort(conflicts, {}, [](const Conflict& conflict) {
    return std::ranges::max(conflict.parties, {},
                            [](const Suspect& party) { return party.operation->issued; })
        .operation->issued;
  });
  std::vector<Finding> findings;
  for (const bool completes : {false, true}) {
    std::optional<Finding> first;
    for (const Conflict& conflict : conflicts) {
      if (conflict.completes != completes || (first && !first->culprit_ranks.empty())) continue;
      Finding finding = finding_for(situation, conflict);
      if (!first || !finding.culprit_ranks.empty()) first = std::move(finding);
    }
    if (first) findings.push_back(std::move(*first));
  }
  return findings;
}

}  // namespace doctor
