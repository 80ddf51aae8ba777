// Members issued incompatible operations at one position. Both are on record, so this needs no timeout.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "analyzer/cause/advice.hpp"
#include "analyzer/cause/control_flow.hpp"
#include "analyzer/cause/dropped_batch.hpp"
#include "analyzer/cause/microbatches.hpp"
#include "analyzer/cause/one_line.hpp"
#include "analyzer/cause/skipped_module.hpp"
#include "analyzer/cause/slip.hpp"
#include "analyzer/compatibility.hpp"
#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/matching.hpp"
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

bool in_different_collectives(const Conflict& conflict) {
  const auto [a, b] = two_sides(conflict);
  if (conflict.camps.empty() || is_point_to_point(a.kind)) return false;
  const bool elsewhere = a.site() != b.site() || (a.label && b.label && *a.label != *b.label);
  return a.kind != b.kind ||
         (elsewhere && a.bytes() != b.bytes() && (a.kind != OpKind::broadcast || a.label || b.label));
}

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
  if (in_different_collectives(conflict)) {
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
    // On a device, sizes that differ may hang or may complete with garbage, and nothing proves which.
    const auto [a, b] = two_sides(conflict);
    finding.effect = a.has(op_flag::kDetached) && a.kind == b.kind ? Effect::stall : Effect::hang;
  }
}

// Where the ranks parted, which may be well before their conflict.
struct Origin {
  std::vector<Suspect> parties;  // the conflict's, in its order, each with what it issued there
  Indices culprits;
  std::optional<std::size_t> row;  // of the lineup
  std::optional<Skip> skip;
  std::optional<Drop> drop;
};

std::vector<bool> membership(const Conflict& conflict, const Indices& camp) {
  std::vector<bool> in_camp(conflict.parties.size());
  for (const std::size_t party : camp) in_camp[party] = true;
  return in_camp;
}

std::uint32_t times_begun(const Suspect& party, Phase phase) {
  const StepDigest* digest = find_digest(*party.rank, party.operation->step);
  return digest != nullptr ? digest->begun[phase] : 0;
}

// A rank that has dropped a batch is the first to stop training, even if most ranks have. A sharded model
// may block it at once.
std::optional<Origin> origin_in_a_drop(const Conflict& conflict, const Indices& blamed) {
  for (const Indices& camp : conflict.camps) {
    const Suspect& one = conflict.parties[camp[0]];
    const Suspect& other = conflict.parties[conflict.camps[&camp == conflict.camps.data() ? 1 : 0][0]];
    const std::vector<bool> in_camp = membership(conflict, camp);
    std::vector<const Rank*> ahead;
    std::vector<const Rank*> others;
    for (std::size_t i = 0; i < in_camp.size(); ++i)
      (in_camp[i] ? ahead : others).push_back(conflict.parties[i].rank);
    std::optional<Drop> drop = find_dropped_batch(ahead, others);
    if (!drop) continue;
    const bool has_stopped = camp == blamed ||
                             times_begun(one, Phase::backward) < times_begun(other, Phase::backward) ||
                             recent_break(one) != nullptr;
    const bool has_just_taken_another = drop->digest->step == one.operation->step &&
                                        times_begun(one, Phase::data) > times_begun(other, Phase::data) &&
                                        one.operation->step == other.operation->step;
    if (has_stopped || has_just_taken_another)
      return Origin{.parties = conflict.parties, .culprits = camp, .drop = std::move(drop)};
  }
  return std::nullopt;
}

Origin find_origin(const Situation& situation, const Conflict& conflict, const Lineup& lineup) {
  const Indices blamed = blame(situation, conflict);
  const bool elsewhere = in_different_collectives(conflict) && conflict.camps.size() == 2;
  const std::optional<Skip> skip = find_skipped_module(lineup);
  const bool gave_up = skip && skip->deed == Skip::Deed::abandoned;
  if (auto origin = elsewhere && !gave_up ? origin_in_a_drop(conflict, blamed) : std::nullopt) return *origin;
  if (skip) {
    const bool at_fault = are_at_fault(skip->deed, skip->doers.size(), lineup.ranks.size());
    return {lineup.at(skip->row), at_fault ? skip->doers : Indices{}, skip->row, skip};
  }
  if (const auto row =
          elsewhere ? find_slip(lineup, membership(conflict, conflict.camps[1])) : std::nullopt) {
    Conflict earlier = conflict;
    earlier.parties = lineup.at(*row);
    const Indices culprits = blame(situation, earlier);
    if (!culprits.empty() || blamed.empty()) return {earlier.parties, culprits, row};
  }
  return {conflict.parties, blamed,
          lineup.rows.empty() ? std::nullopt : std::optional(lineup.rows.size() - 1)};
}

void explain_skip(const Conflict& conflict, const Origin& origin, Finding& finding) {
  const Skip& skip = *origin.skip;
  const std::uint64_t position = origin.parties[0].operation->position;
  if (skip.module) finding.label = skip.module;
  std::vector<int> doers;
  for (const std::size_t party : skip.doers) doers.push_back(origin.parties[party].rank->number());
  const std::string what =
      skip.module ? describe_deed(doers, skip.deed, skip.module->module) : "The ranks ran different modules";
  finding.summary = fmt::format("{} in {}, at collective {} of {}.", what, finding.label->phase, position + 1,
                                name_group(*conflict.group));
  if (skip.deed == Skip::Deed::abandoned)
    finding.summary += " That forward was given up, as when an exception is caught.";
  if (position != conflict.position) {
    finding.summary += fmt::format(
        " From there on the ranks exchanged the wrong modules' data, until collective {} did not fit.",
        conflict.position + 1);
  }
  for (const Suspect& party : origin.parties) {
    const Operation& op = *party.operation;
    if (skip.module && op.label && *op.label == *skip.module) finding.location = location_of(op.stack);
  }
  advise_on_deed(skip.deed, origin.parties[0].rank->traits, finding);
}

// The two parties that the report compares: a culprit, if there is one, and a rank on another side.
std::pair<std::size_t, std::size_t> compared_parties(const Conflict& conflict, const Indices& culprits) {
  if (culprits.empty())
    return conflict.camps.empty() ? conflict.pairs[0] : std::pair(conflict.camps[0][0], conflict.camps[1][0]);
  const std::vector<bool> is_culprit = membership(conflict, culprits);
  return {culprits[0], (std::ranges::find(is_culprit, false) - is_culprit.begin()) % is_culprit.size()};
}

Path path_of(const Origin& origin, std::size_t party) {
  Path path{.one = origin.parties[party]};
  for (const Suspect& other : origin.parties) {
    const Operation& op = *path.one.operation;
    if (other.operation->site() == op.site() && other.operation->step == op.step)
      path.ranks.push_back(other.rank->number());
  }
  return path;
}

// Its vote might have gone the other way than the source suggests.
bool has_unseen_voter(const Job& job, const Conflict& conflict) {
  Time began = Time::max();
  for (const Suspect& party : conflict.parties) began = std::min(began, party.operation->issued);
  const auto is_unseen = [&](int member) {
    const Rank* rank = job.rank(member);
    return rank == nullptr || !rank->current || (!rank->ended && rank->observed < began);
  };
  return !job.in_hindsight && conflict.parties.size() < conflict.group->members->size() &&
         std::ranges::any_of(*conflict.group->members, is_unseen);
}

void explain_origin(const Situation& situation, const Conflict& conflict, const Origin& origin,
                    Finding& finding) {
  if (origin.drop) return explain_drop(*origin.drop, finding);
  if (origin.skip) return explain_skip(conflict, origin, finding);
  const auto [own, peer] = compared_parties(conflict, origin.culprits);
  const Operation& a = *origin.parties[own].operation;
  const Operation& b = *origin.parties[peer].operation;
  if (a.position != conflict.position && is_collective(a.kind)) {
    finding.summary = fmt::format(
        "The ranks parted at collective {} of {}. From there on each collective paired with the wrong one, "
        "until collective {} did not fit.",
        a.position + 1, name_group(*conflict.group), conflict.position + 1);
  }
  if (in_different_collectives(conflict)) {
    if (explain_by_microbatches(path_of(origin, own), path_of(origin, peer), finding)) return;
    if (a.site() == b.site())
      return explain_by_an_empty_backward(path_of(origin, own), path_of(origin, peer), finding);
    const std::vector<int> at_fault =
        explain_paths(path_of(origin, own), path_of(origin, peer), situation.run.sources, finding);
    if (finding.culprit_ranks.empty() && !at_fault.empty() && !has_unseen_voter(situation.job, conflict))
      blame_instead(at_fault, finding);
  } else if ((a.kind == OpKind::all_gather || a.kind == OpKind::gather) && a.count != b.count &&
             a.peer == b.peer) {
    // Whether trl made the call matters of this gather alone.
    const Traits of_job = origin.parties[own].rank->traits & ~trait::kInsideTrl;
    advise(Pattern::unpadded_gather, of_job | (a.stack ? a.stack->traits : 0), finding);
  } else if (a.kind == OpKind::all_reduce || a.kind == OpKind::reduce) {
    explain_by_items(path_of(origin, own), path_of(origin, peer), situation.run.sources, finding);
  }
}

// Ranks may count their steps differently, as when only some have an optimizer.
bool were_in_one_step_before(const Suspect& a, const Suspect& b) {
  const auto before = [](const Suspect& party) {
    const Operation& op = *party.operation;
    return op.position > 0 ? find_operation(*party.rank, channel_of(op), op.position - 1) : nullptr;
  };
  const Operation* of_a = before(a);
  const Operation* of_b = before(b);
  return of_a != nullptr && of_b != nullptr && of_a->step > 0 && of_a->step == of_b->step;
}

bool differ_in_step_alone(const Origin& origin) {
  const Operation& first = *origin.parties[0].operation;
  const auto ops = origin.parties | std::views::transform(&Suspect::operation);
  return std::ranges::all_of(
             ops,
             [&](const Operation* op) { return op->site() == first.site() && op->count == first.count; }) &&
         std::ranges::count(ops, first.step, &Operation::step) != std::ssize(ops);
}

Finding finding_for(const Situation& situation, const Conflict& conflict) {
  Finding finding{.kind = FindingKind::collective_mismatch, .certainty = Certainty::proven};
  std::vector<const Rank*> members;
  std::ranges::transform(conflict.parties, std::back_inserter(members), &Suspect::rank);
  const bool is_message = is_point_to_point(operation_of(conflict, 0).kind);
  const Lineup lineup = is_message ? Lineup{} : line_up(members, conflict.group->key, conflict.position);
  const Origin origin = find_origin(situation, conflict, lineup);
  const Indices& culprits = origin.culprits;

  std::vector<int> ranks;
  const bool with_steps = !is_message && differ_in_step_alone(origin);
  const auto add_party = [&](std::size_t party) {
    const Operation& op = *origin.parties[party].operation;
    ranks.push_back(conflict.parties[party].rank->number());
    finding.operations[ranks.back()] = {op.id, operation_of(conflict, party).id};
    std::string doing = describe(situation.job, op);
    if (with_steps) doing += fmt::format(", in step {}", op.step);
    add_side(finding.sides, ranks.back(), doing, location_of(op.stack), caller_of(op.stack));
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

  const auto [own, peer] = compared_parties(conflict, culprits);
  if (origin.row) finding.diff = diff_around(situation.job, lineup, *origin.row, own, peer);
  const Operation& shown = *origin.parties[culprits.empty() ? 0 : culprits[0]].operation;
  const auto [differs, advice] = explain(conflict);
  // A rank that left a collective out meets the others' with one from its next step.
  finding.step = shown.position != conflict.position ||
                         were_in_one_step_before(origin.parties[own], origin.parties[peer])
                     ? std::min(shown.step, origin.parties[peer].operation->step)
                     : shown.step;
  finding.location = location_of(shown.stack);
  if (shown.label) finding.label = *shown.label;
  finding.headline = divergence_at(*finding.step, finding.culprit_ranks, ranks);
  finding.summary = fmt::format("At {} {} of {}, {}.", is_message ? "message" : "collective",
                                conflict.position + 1, name_group(*conflict.group), differs);
  finding.advice = advice;
  explain_origin(situation, conflict, origin, finding);
  if (conflict.completes) finding.summary += " It does not block, so the job goes on with wrong data.";
  if (finding.culprit_ranks.empty()) finding.summary += " The evidence does not show which side is wrong.";
  finding.key = fmt::format("{}/{}/{}", conflict.group->world, name_group(*conflict.group),
                            conflict.completes ? "completed" : std::to_string(conflict.position));
  return finding;
}

// Where graphs replay, the counts of a healthy job may differ. So it takes a stall to mention a conflict.
bool grade_beside_graphs(const Situation& situation, const Conflict& conflict, Finding& finding) {
  finding.summary += " It is not proven, as what CUDA graphs replay on this group is unknown.";
  return !conflict.completes && grade_stall(situation, finding);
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
      if (situation.job.replayed.contains(conflict.group->key) &&
          !grade_beside_graphs(situation, conflict, finding))
        continue;
      if (!first || !finding.culprit_ranks.empty()) first = std::move(finding);
    }
    if (first) findings.push_back(std::move(*first));
  }
  return findings;
}

}  // namespace doctor
