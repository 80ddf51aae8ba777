// A rank crashed, was killed, or left while others needed it.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <ranges>

#include "analyzer/cause/control_flow.hpp"
#include "analyzer/cause/dropped_batch.hpp"
#include "analyzer/cause/left_out.hpp"
#include "analyzer/cause/microbatches.hpp"
#include "analyzer/cause/one_line.hpp"
#include "analyzer/cause/slip.hpp"
#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/routine.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

std::optional<Frame> crash_site(const Rank& rank) {
  return rank.exception ? location_of(rank.exception->stack) : std::nullopt;
}

// The first to crash, and those that crashed in the same way. One that crashed otherwise may have done
// so because of the first, in a way that we cannot see, as when it loses the store.
std::vector<int> first_to_crash(const Situation& situation) {
  std::vector<const Rank*> crashed;
  for (const auto& [number, rank] : situation.job.ranks) {
    // A look that began before the crash may have missed the failed operation that caused it.
    const bool seen_whole = rank->ended || left_at(*rank) <= rank->observed;
    if (situation.fates.of(number) == Fate::crashed && seen_whole) crashed.push_back(rank);
  }
  if (crashed.empty()) return {};
  const Rank& first =
      **std::ranges::min_element(crashed, {}, [](const Rank* rank) { return left_at(*rank); });
  const auto manner = [](const Rank& rank) {
    return rank.exception ? rank.exception->type : describe_process(rank);
  };
  std::vector<int> ranks;
  for (const auto& [number, rank] : situation.job.ranks) {
    const bool own_error = situation.fates.of(number) == Fate::crashed ||
                           (rank->exception && !situation.fates.failed_in.contains(number));
    if (own_error && manner(*rank) == manner(first) && crash_site(*rank) == crash_site(first))
      ranks.push_back(number);
  }
  return ranks;
}

std::string advice_for(const Rank& rank) {
  if (rank.exception && rank.exception->message.find("is killed by signal: Killed") != std::string::npos)
    return "A DataLoader worker that gets SIGKILL has most often run the host out of memory. Use fewer "
           "workers, "
           "load less into each, or ask for more.";
  if (rank.exception) return "Fix that exception. The other ranks' errors only follow from it.";
  if (rank.oom_killed)
    return "The host or the job's cgroup ran out of memory. Use fewer DataLoader workers, load less into "
           "memory, or ask for more.";
  if (rank.signal == SIGKILL)
    return "SIGKILL is most often the kernel's out-of-memory killer, or the scheduler.";
  return "Read that rank's own output. The other ranks' errors only follow from it.";
}

Effect effect_of_death(const Situation& situation, const Finding& finding, const Rank& dead) {
  const bool left_hanging =
      situation.anyone_blocked(finding.waiting_ranks) && !situation.died_waiting(finding.waiting_ranks);
  const bool launcher_will_act = dead.identity.will_restart && dead.ended && dead.exit_code != 0;
  if (!left_hanging || launcher_will_act) return Effect::crash;
  // Until a rank has got through init_process_group, another process can still take its place.
  const bool died_joining = dead.history.size() == 1 && group_in_the_making(dead);
  return dead.identity.joined() && !died_joining ? Effect::hang : Effect::stall;
}

Finding start_finding(const Situation& situation, const std::vector<int>& gone) {
  const Rank& first = *situation.job.rank(gone[0]);
  Finding finding{.kind = FindingKind::rank_died, .certainty = Certainty::proven, .culprit_ranks = gone};
  finding.step = first.steps;
  finding.waiting_ranks = ranks_waiting_for(situation.waits, gone);
  finding.effect = effect_of_death(situation, finding, first);
  finding.key = "died";
  // Launchers take a moment to react to a death, so a hang is timed from it.
  finding.blocked_for = Duration::max();
  for (const int rank : finding.waiting_ranks) {
    const Rank& waiter = *situation.job.rank(rank);
    const Time since =
        std::max(waiter.last_progress, first.ended.value_or(left_at(first).value_or(first.last_progress)));
    finding.blocked_for = std::clamp(waiter.observed - since, Duration{}, finding.blocked_for);
  }
  if (finding.waiting_ranks.empty()) finding.blocked_for = {};
  for (const int number : gone) {
    const Rank& rank = *situation.job.rank(number);
    add_side(finding.sides, number, left_at(rank) ? describe_process(rank) : "destroyed the group",
             crash_site(rank), rank.exception ? caller_of(rank.exception->stack) : std::nullopt);
  }
  add_waiting_sides(situation, finding.waiting_ranks, finding);
  return finding;
}

Finding crash_finding(const Situation& situation, const std::vector<int>& crashed) {
  const Rank& first = *situation.job.rank(crashed[0]);
  Finding finding = start_finding(situation, crashed);
  finding.location = crash_site(first);
  finding.advice = advice_for(first);
  if (first.signal == SIGKILL) finding.next_command = "dmesg | grep -i 'killed process'";
  const std::string how = (first.signal && !first.exception ? "was " : "") + describe_process(first);
  finding.summary = fmt::format("Rank {} {}{}", first.number(), how, how.ends_with('.') ? "" : ".");
  if (std::ssize(crashed) == situation.job.size && crashed.size() > 1) {
    finding.culprit_ranks.clear();
    finding.headline = fmt::format("Every rank died in the same way at step {}.", first.steps);
    if (first.exception) finding.advice = "Fix that exception. No one rank is at fault.";
  } else {
    finding.headline = fmt::format("{} at step {}.", ranks_that(crashed, "died"), first.steps);
  }
  return finding;
}

bool has_left(const Situation& situation, int number, const Operation& op) {
  const Rank* rank = situation.job.rank(number);
  // A script may run one Python after another as the same rank, until one of them joins.
  if (rank == nullptr || !rank->identity.joined()) return false;
  // A rank that has called exit may still be in its exit handlers, and they may issue operations.
  if (situation.fates.of(number) == Fate::finished) return situation.settled(number);
  const Group* group = find_group(*rank, op.group);
  return group != nullptr && group->destroyed && !situation.fates.failed_in.contains(number) &&
         situation.settled(number) && *group->destroyed <= situation.fates.teardown.value_or(Time::max());
}

// Those that have left and that `wait` cannot do without.
std::vector<int> leavers_of(const Situation& situation, const Wait& wait) {
  if (situation.job.replayed.contains(wait.operation->group)) return {};
  std::vector<int> left;
  std::ranges::copy_if(wait.need->absent, std::back_inserter(left),
                       [&](int rank) { return has_left(situation, rank, *wait.operation); });
  if (wait.need->any_will_do && !wait.failed && left.size() < wait.need->absent.size()) return {};
  return left;
}

std::vector<int> members_in(const Job& job, const Operation& op) {
  std::vector<int> inside;
  std::ranges::copy_if(*job.group(op.group)->members, std::back_inserter(inside), [&](int member) {
    return job.rank(member) != nullptr && issued_on(*job.rank(member), channel_of(op)) > op.position;
  });
  std::ranges::sort(inside);
  return inside;
}

// A rank that finished the step in question, or ran the same closing line, did not leave early.
bool ran_to_the_end(const Rank& leaver, const Suspect& stayer) {
  const Operation& op = *stayer.operation;
  const auto same_line = [&](const Operation& other) { return other.site() == op.site(); };
  return leaver.steps > op.step ||
         (std::ranges::count_if(stayer.rank->history, same_line) == 1 &&
          std::ranges::count_if(leaver.history, same_line) == 1 && leaver.steps > 0);
}

// Its line's last call was met by one from another phase, as when an evaluation on one rank takes the
// broadcast that the others make for their next forward. So it is no routine of the job's.
bool was_never_shared(const Suspect& stayer, const Rank& leaver) {
  const auto met = last_meeting(stayer, leaver);
  return met && met->own.label && met->theirs.label && met->own.label->phase != met->theirs.label->phase;
}

// A launcher's signal may reach a rank that is already on its way out, as an exception.
bool left_by_raising(const Rank& rank) {
  return rank.exception && rank.exception->type != "SignalException";
}

enum class AtFault : std::uint8_t { leavers, stayers, unknown };

AtFault who_is_at_fault(const Job& job, const Suspect& stayer, const std::vector<int>& left) {
  const Operation& op = *stayer.operation;
  const bool raised = std::ranges::any_of(left, [&](int rank) { return left_by_raising(*job.rank(rank)); });
  if (op.kind == OpKind::create_group || raised) return AtFault::leavers;
  const std::size_t members = job.group(op.group)->members->size();
  if (is_collective(op.kind) && 2 * members_in(job, op).size() > members) return AtFault::leavers;
  if (is_collective(op.kind) && 2 * left.size() > members) return AtFault::stayers;

  const Rank& leaver = *job.rank(left[0]);
  if (ran_to_the_end(leaver, stayer)) return AtFault::unknown;
  if (!is_collective(op.kind) || leaver.steps < op.step) return AtFault::leavers;
  if (!breaks_routine_here(stayer) && !was_never_shared(stayer, leaver)) return AtFault::leavers;
  return 2 * left.size() == members ? AtFault::stayers : AtFault::unknown;
}

// Goes back from the end of the job to where the ranks that left parted from those that stayed.
void explain_leaving(const Situation& situation, const Suspect& stayer, const std::vector<int>& left,
                     Finding& finding) {
  const Job& job = situation.job;
  const Operation& op = *stayer.operation;
  if (!is_collective(op.kind) || left_by_raising(*job.rank(left[0]))) return;
  const std::vector<int> stayed = members_in(job, op);
  std::vector<const Rank*> leavers;
  std::vector<const Rank*> stayers;
  for (const int rank : left) leavers.push_back(job.rank(rank));
  for (const int rank : stayed) stayers.push_back(job.rank(rank));
  if (const auto drop = find_dropped_batch(leavers, stayers)) {
    finding.kind = FindingKind::rank_died;
    finding.culprit_ranks = left;
    finding.waiting_ranks = ranks_waiting_for(situation.waits, left);
    return explain_drop(*drop, finding);
  }

  Path gone{left, {leavers[0], nullptr}};
  Path here{stayed, stayer};
  const bool blames_stayers = finding.kind == FindingKind::collective_mismatch;
  std::vector<bool> has_left(left.size(), true);
  has_left.resize(left.size() + stayed.size());
  leavers.insert(leavers.end(), stayers.begin(), stayers.end());
  const Lineup lineup = op.position > 0 ? line_up(leavers, op.group, op.position - 1) : Lineup{};
  if (const auto row = finding.culprit_ranks.empty() ? std::nullopt : find_slip(lineup, has_left)) {
    gone.one = lineup.at(*row).front();
    here.one = lineup.at(*row).back();
    const Operation& own = *(blames_stayers ? here : gone).one.operation;
    finding.step = std::min(gone.one.operation->step, here.one.operation->step);
    finding.location = location_of(own.stack);
    finding.diff = diff_around(job, lineup, *row, blames_stayers ? has_left.size() - 1 : 0,
                               blames_stayers ? 0 : has_left.size() - 1);
    finding.headline = divergence_at(*finding.step, finding.culprit_ranks);
    finding.summary += fmt::format(
        " The ranks had parted at collective {}, and from there on each paired with the wrong one.",
        own.position + 1);
    if (explain_by_microbatches(gone, here, finding)) return;
    if (gone.one.operation->site() == here.one.operation->site())
      return explain_by_an_empty_backward(gone, here, finding);
  } else if (finding.culprit_ranks == left && have_left_out(job, left, stayer)) {
    return explain_left_out(left, op, finding);
  }
  explain_paths(blames_stayers ? here : gone, blames_stayers ? gone : here, situation.run.sources, finding);
}

Finding leaving_finding(const Situation& situation, const Suspect& stayer, const std::vector<int>& left) {
  const Operation& op = *stayer.operation;
  Finding finding = start_finding(situation, left);
  finding.location = location_of(op.stack);
  finding.advice =
      "Every rank must issue every collective before it leaves. Look for a loop whose length differs between "
      "ranks, or a collective that only some ranks call.";
  finding.summary = fmt::format("{} without issuing the {} that rank {} needs.", ranks_that(left, "left"),
                                describe(situation.job, op), stayer.rank->number());
  finding.headline = fmt::format("{} at step {}.", ranks_that(left, "left the job"), *finding.step);
  const AtFault at_fault = who_is_at_fault(situation.job, stayer, left);
  if (at_fault == AtFault::leavers) return finding;
  finding.culprit_ranks.clear();
  if (at_fault == AtFault::unknown) {
    finding.summary += " The evidence does not show which side is wrong.";
    return finding;
  }

  finding.kind = FindingKind::collective_mismatch;
  finding.culprit_ranks = members_in(situation.job, op);
  std::erase_if(finding.waiting_ranks,
                [&](int rank) { return std::ranges::binary_search(finding.culprit_ranks, rank); });
  finding.step = op.step;
  finding.headline = fmt::format("{} at step {}, after the others had finished.",
                                 ranks_that(finding.culprit_ranks, "issued a collective"), op.step);
  return finding;
}

}  // namespace

std::vector<Finding> diagnose_rank_died(const Situation& situation) {
  if (const auto crashed = first_to_crash(situation); !crashed.empty())
    return {crash_finding(situation, crashed)};
  for (const auto& [number, waits] : situation.waits) {
    const Wait& wait = main_wait(waits);
    const auto left = leavers_of(situation, wait);
    if (!left.empty() && (wait.failed || situation.settled(number))) {
      const Suspect stayer{situation.job.rank(number), wait.operation};
      Finding finding = leaving_finding(situation, stayer, left);
      explain_leaving(situation, stayer, left, finding);
      return {finding};
    }
  }
  return {};
}

}  // namespace doctor
