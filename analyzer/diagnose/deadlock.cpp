// Ranks wait for each other in a cycle, across groups or through sends and receives.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analyzer/cause/advice.hpp"
#include "analyzer/cause/cycle.hpp"
#include "analyzer/cause/left_out.hpp"
#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/routine.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

std::set<int> stuck_ranks(const Waits& waits) {
  const auto ranks = waits | std::views::keys;
  return stuck_among(waits, {ranks.begin(), ranks.end()});
}

// A thread of the user's that has issued nothing yet may be about to serve a group that no thread has used.
bool may_yet_be_served(const Job& job, const Wait& wait) {
  return std::ranges::any_of(wait.need->absent, [&](int number) {
    const Rank* rank = job.rank(number);
    if (rank == nullptr || (rank->flags & process_flag::kUserThreads) == 0) return false;
    return std::ranges::none_of(rank->issued | std::views::keys, [&](const Channel& channel) {
      return channel.group == wait.operation->group &&
             (channel.lane == Lane::collective) == is_collective(wait.operation->kind);
    });
  });
}

Waits waits_that_prove(const Situation& situation) {
  Waits proof;
  for (const auto& [rank, waits] : situation.waits) {
    for (const Wait& wait : waits) {
      if (wait.observed && !wait.need->uncertain && situation.settled(rank) &&
          !may_yet_be_served(situation.job, wait)) {
        proof[rank].push_back(wait);
      }
    }
  }
  return proof;
}

// Drops the bystanders: those that are stuck, but that no stuck rank waits for.
std::set<int> core_of(const Waits& waits, std::set<int> ranks) {
  for (std::size_t before = 0; before != ranks.size();) {
    before = ranks.size();
    std::set<const Need*> needs;
    for (const int rank : ranks) {
      for (const Wait& wait : waits.at(rank)) needs.insert(wait.need.get());
    }
    std::set<int> needed;
    for (const Need* need : needs) needed.insert(need->absent.begin(), need->absent.end());
    std::erase_if(ranks, [&](int rank) { return !needed.contains(rank); });
  }
  return ranks;
}

const Wait& wait_within(const Waits& waits, int rank, const std::set<int>& core) {
  const auto& held_by = waits.at(rank);
  const auto found = std::ranges::find_if(held_by, [&](const Wait& wait) {
    return std::ranges::any_of(wait.need->absent, [&](int other) { return core.contains(other); });
  });
  return found != held_by.end() ? *found : held_by.front();
}

// If one rank went wrong, every cycle passes through it. Ranks that share a wait stand or fall together,
// unless any one of them could have freed another.
std::vector<std::vector<int>> camps_on_every_cycle(const Waits& waits, const std::set<int>& core) {
  std::map<const Need*, std::vector<int>> by_need;
  for (const int rank : core) by_need[wait_within(waits, rank, core).need.get()].push_back(rank);
  const auto on_every_cycle = [&](const std::vector<int>& camp) {
    std::set<int> without = core;
    for (const int rank : camp) without.erase(rank);
    return stuck_among(waits, without).empty();
  };
  const bool one_may_do = std::ranges::any_of(by_need | std::views::keys, &Need::any_will_do);
  std::vector<std::vector<int>> camps;
  for (const auto& camp : by_need | std::views::values | std::views::filter(on_every_cycle)) {
    camps.push_back(camp);
    if (!one_may_do || camp.size() == 1) continue;
    for (const int rank : camp) {
      if (on_every_cycle({rank})) camps.push_back({rank});
    }
  }
  std::ranges::sort(camps, {}, [](const auto& camp) { return std::pair(camp.size(), camp[0]); });
  return camps;
}

struct Blame {
  std::vector<int> ranks;
  const Operation* operation;
  bool went_past = false;  // the operation is one that they left out

  [[nodiscard]] bool singles_out_of(const std::set<int>& core) const {
    return !ranks.empty() && ranks.size() < core.size();
  }
};

// Whether another rank broke its routine to come to the same collective.
bool is_new_to_others(const Job& job, const Waits& waits, int rank, const Operation& op) {
  return is_collective(op.kind) && std::ranges::any_of(job.parties_of(rank, op), [&](int member) {
           if (member == rank || !waits.contains(member)) return false;
           const Operation& theirs = *main_wait(waits.at(member)).operation;
           return theirs.group == op.group && theirs.position == op.position &&
                  breaks_routine_here({job.rank(member), &theirs});
         });
}

// A collective that most of its group has newly come to, between two steps, is no departure of any one
// rank's. It was left out by the members that have gone on to the next step.
bool others_went_past(const Job& job, const Waits& waits, int rank, const Wait& wait) {
  const Operation& op = *wait.operation;
  if (!is_collective(op.kind) || 2 * wait.need->absent.size() >= job.parties_of(rank, op).size())
    return false;
  return std::ranges::all_of(job.parties_of(rank, op), [&](int member) {
    if (!waits.contains(member)) return false;
    const Operation& theirs = *main_wait(waits.at(member)).operation;
    const Rank& other = *job.rank(member);
    if (theirs.step != op.step) return false;
    if (std::ranges::count(wait.need->absent, member) != 0) return recent_break({&other, &theirs}) == nullptr;
    const auto first_of_step = std::ranges::find(other.history, op.step, &Operation::step);
    return first_of_step != other.history.end() && first_of_step->id == theirs.id &&
           breaks_routine_here({&other, &theirs});
  });
}

Blame blame(const Job& job, const Waits& waits, const std::set<int>& core) {
  const auto suspect = [&](int rank) {
    return Suspect{job.rank(rank), wait_within(waits, rank, core).operation};
  };
  auto camps = camps_on_every_cycle(waits, core);
  std::erase_if(camps, [&, fewest = camps.empty() ? 0 : camps[0].size()](const auto& camp) {
    return camp.size() > fewest;
  });
  if (camps.size() == 1) return {camps[0], suspect(camps[0][0]).operation};

  std::vector<Suspect> suspects;
  for (const auto& camp : camps) suspects.push_back(suspect(camp[0]));
  if (const auto broke = who_broke_routine(suspects)) {
    const Wait& wait = wait_within(waits, broke->rank, core);
    if (others_went_past(job, waits, broke->rank, wait)) {
      std::vector<int> absent = wait.need->absent;
      std::ranges::sort(absent);
      return {absent, wait.operation, true};
    }
    // Without steps, nothing shows whether the rest went past it.
    if (job.in_hindsight && is_new_to_others(job, waits, broke->rank, *wait.operation))
      return {{}, wait.operation};
    const auto camp = std::ranges::find(camps, broke->rank, [](const auto& ranks) { return ranks[0]; });
    return {*camp, broke->operation};
  }
  // When all of them are at one line for the first time, that line is wrong, and none is innocent.
  const Operation* first = suspect(*core.begin()).operation;
  const bool alike =
      first->site() != 0 && std::ranges::all_of(core, [&](int rank) {
        const Operation& op = *suspect(rank).operation;
        return op.kind == first->kind && op.site() == first->site() &&
               std::ranges::none_of(job.rank(rank)->history, [&](const Operation& earlier) {
                 return earlier.site() == op.site() && earlier.group == op.group && earlier.id < op.id;
               });
      });
  return {alike ? std::vector(core.begin(), core.end()) : std::vector<int>{}, first};
}

// Within one step, a collective that is left out looks like one that is put off, and the advice on the order
// of groups covers both.
const Operation* left_out_by(const Situation& situation, const Blame& blamed, const std::set<int>& core) {
  std::set<const Need*> tried;
  for (const int rank : core) {
    const Wait& wait = wait_within(situation.waits, rank, core);
    if (!tried.insert(wait.need.get()).second) continue;
    const bool moved_on =
        is_point_to_point(blamed.operation->kind) || blamed.operation->step > wait.operation->step;
    if (moved_on && have_left_out(situation.job, blamed.ranks, {situation.job.rank(rank), wait.operation}))
      return wait.operation;
  }
  return nullptr;
}

// The first cause that fits is given.
void explain_cycle(const Situation& situation, const Blame& blamed, const std::set<int>& core,
                   Finding& finding) {
  if (blamed.went_past) {
    finding.summary += fmt::format(" {} the {} that the rest of the group is in.",
                                   ranks_that(blamed.ranks, "went past"), name_of(blamed.operation->kind));
    return advise(Pattern::skipped_collective, 0, finding);
  }
  const bool singled_out = blamed.singles_out_of(core);
  if (const Operation* left_out = singled_out ? left_out_by(situation, blamed, core) : nullptr)
    return explain_left_out(blamed.ranks, *left_out, finding);
  const std::vector<int> cycle(core.begin(), core.end());
  if (finding.certainty == Certainty::proven && explain_by_a_slip(situation, cycle, finding)) return;
  if (explain_by_a_drop(situation, cycle, finding)) return;
  if (singled_out && explain_by_a_condition(situation, cycle, finding)) return;
  if (singled_out && explain_by_a_detour(situation, finding)) return;
  if (finding.certainty == Certainty::proven) explain_by_a_test_for_rank_0(situation, cycle, finding);
  explain_by_a_rare_collective(situation, cycle, finding);
}

}  // namespace

std::vector<Finding> diagnose_deadlock(const Situation& situation) {
  const Waits proof = waits_that_prove(situation);
  const std::set<int> stuck = stuck_ranks(situation.waits);
  const bool proven = !stuck_ranks(proof).empty();
  if (stuck.empty()) return {};

  const std::set<int> core = core_of(situation.waits, stuck);
  const std::vector<int> cycle(core.begin(), core.end());
  Finding finding{
      .kind = FindingKind::deadlock, .waiting_ranks = {stuck.begin(), stuck.end()}, .key = "cycle"};
  if (proven) {
    finding.certainty = Certainty::proven;
    finding.effect = situation.anyone_blocked(cycle) ? Effect::hang : Effect::crash;
    finding.blocked_for = situation.quiet(cycle);
  } else if (!grade_stall(situation, finding)) {
    return {};
  }

  const Blame blamed = blame(situation.job, situation.waits, core);
  finding.culprit_ranks = blamed.ranks;
  const auto is_culprit = [&](int rank) { return std::ranges::binary_search(blamed.ranks, rank); };
  std::erase_if(finding.waiting_ranks, is_culprit);
  add_waiting_sides(situation, blamed.ranks, finding);
  add_waiting_sides(situation, finding.waiting_ranks, finding);
  finding.step = blamed.operation->step;
  finding.location = location_of(blamed.operation->stack);

  finding.headline = fmt::format(
      "{} at step {}.",
      blamed.singles_out_of(core) ? ranks_that(blamed.ranks, "diverged") : ranks_that(cycle, "deadlocked"),
      *finding.step);
  finding.summary = ranks_that(cycle, "wait for each other in a cycle.");
  if (!proven)
    finding.summary += " It is not proven, as a wait in it is out of sight or another thread may act.";
  const bool messages = std::ranges::any_of(cycle, [&](int rank) {
    return is_point_to_point(wait_within(situation.waits, rank, core).operation->kind);
  });
  // What made the call matters, and not what else the job uses.
  Traits traits = situation.job.rank(cycle[0])->traits & trait::kPlainNccl;
  for (const int rank : cycle) {
    if (const auto& stack = wait_within(situation.waits, rank, core).operation->stack)
      traits |= stack->traits;
  }
  advise(messages ? Pattern::send_recv_order : Pattern::group_order, traits, finding);
  explain_cycle(situation, blamed, core, finding);
  if (finding.culprit_ranks.empty())
    finding.summary += " The evidence does not show which of them is out of order.";
  return {finding};
}

}  // namespace doctor
