#include "analyzer/cause/control_flow.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "analyzer/cause/advice.hpp"
#include "analyzer/cause/lineup.hpp"
#include "analyzer/diagnose/situation.hpp"
#include "analyzer/frames.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

struct Cause {
  Pattern pattern;
  std::string sentence;
  const Operation* at = nullptr;  // if it shows the cause better than the culprit's own operation does
  bool blames_the_other = false;
};

std::uint64_t step_of(const Path& path) {
  return path.one.operation != nullptr ? path.one.operation->step : path.one.rank->steps;
}

bool did_before(const Path& path, std::uint64_t site, std::uint32_t steps_back) {
  const std::uint32_t step = path.one.operation->step;
  return std::ranges::any_of(path.one.rank->history, [&](const Operation& old) {
    return old.site() == site && old.step < step && step - old.step <= steps_back;
  });
}

// A framework that fetches one batch ahead finds the end a step early.
std::optional<std::uint64_t> steps_since_data_ran_out(const Path& path) {
  for (const std::uint64_t back : {1, 0}) {
    const StepDigest* digest = find_digest(*path.one.rank, step_of(path) - back);
    if (digest != nullptr && digest->data_ran_out) return back;
  }
  return std::nullopt;
}

bool both_finished_the_epoch(const View& view) {
  const auto since = steps_since_data_ran_out(view.own);
  return since && since == steps_since_data_ran_out(view.other) && step_of(view.own) == step_of(view.other);
}

// It has yet to ask its training set for another batch.
bool evaluates_alone(const Path& path, const Path& other) {
  const Operation* op = path.one.operation;
  const StepDigest* theirs = find_digest(*other.one.rank, step_of(other));
  return op != nullptr && op->label && op->label->phase == "inference" && theirs != nullptr &&
         theirs->begun[Phase::inference] == 0;
}

// As when it logs the last step's loss. The epoch may be at an end for it, too.
bool is_between_batches(const Path& path) {
  const Operation* op = path.one.operation;
  if (op == nullptr || op->label || op->step == 0) return false;
  const StepDigest* now = find_digest(*path.one.rank, op->step);
  const StepDigest* before = find_digest(*path.one.rank, op->step - 1);
  return before != nullptr && before->begun[Phase::data] > 0 &&
         (now == nullptr || now->begun[Phase::data] == 0);
}

std::optional<Cause> ran_out_of_data(const View& view) {
  const auto since = steps_since_data_ran_out(view.own);
  if (step_of(view.own) != step_of(view.other) || evaluates_alone(view.other, view.own) ||
      since <= steps_since_data_ran_out(view.other))
    return std::nullopt;
  // An end that was found a step ago is one that the other side has looked for, too.
  if (since == 0U && is_between_batches(view.other)) return std::nullopt;
  return Cause{Pattern::uneven_batches,
               fmt::format("{} while {} had more.", ranks_that(view.own.ranks, "ran out of batches"),
                           name_ranks(view.other.ranks))};
}

bool is_new_to_the_other(const View& view) {
  return std::ranges::count(view.other.one.rank->history, view.own.one.operation->site(), &Operation::site) ==
         0;
}

// The call is written once for rank 0 and once for the others, and the two have met before.
bool has_a_twin(const View& view) {
  const Operation* op = view.own.one.operation;
  if (op == nullptr || is_symmetric(op->kind)) return false;
  const auto met = last_meeting(view.own.one, *view.other.one.rank);
  return met && met->own.step == met->theirs.step && !met->own.label && !met->theirs.label;
}

std::optional<Cause> under_a_rank_test(const View& view) {
  if (has_a_twin(view)) return std::nullopt;
  for (const auto* statements : {&view.beside, &view.within}) {
    const auto test = std::ranges::find_if(*statements, &Statement::tests_the_rank);
    // An `else` is the path of most ranks.
    if (test == statements->end() || test->block.text.ends_with("... else:")) continue;
    return Cause{Pattern::rank_only_collective,
                 fmt::format("{} a collective under {}, which the others do not enter.",
                             ranks_that(view.own.ranks, "issued"), test->quoted()),
                 view.own.one.operation};
  }
  const Operation* op = view.own.one.operation;
  const auto guard = std::ranges::find_if(view.guards, &Statement::admits_rank_0_alone);
  if (guard != view.guards.end() && is_new_to_the_other(view)) {
    return Cause{Pattern::rank_only_collective,
                 fmt::format("{} a collective behind {}, which turns the others away.",
                             ranks_that(view.own.ranks, "issued"), guard->quoted()),
                 op};
  }
  const Traits traits = op != nullptr && op->stack ? op->stack->traits : 0;
  if ((traits & trait::kRankZeroOnly) != 0) {
    return Cause{Pattern::rank_only_collective,
                 ranks_that(view.own.ranks, "issued a collective in a rank_zero_only function.")};
  }
  return std::nullopt;
}

// Lightning reduces a logged value later, when the user's line is no longer on the stack.
std::optional<Cause> logged_alone(const View& view) {
  const Operation* op = view.own.one.operation;
  const std::optional<Frame> caller = op != nullptr ? caller_of(op->stack) : std::nullopt;
  if (!caller || caller->function != "_sync_ddp" || !view.calls.empty() || view.own.ranks != std::vector{0} ||
      !is_new_to_the_other(view))
    return std::nullopt;
  return Cause{
      Pattern::rank_only_collective,
      "Rank 0 alone is reducing a value that was logged with sync_dist=True. Either no other rank logged "
      "it, or rank 0 had fewer batches."};
}

std::optional<Cause> ran_more_forwards(const View& view) {
  const Operation* op = view.own.one.operation;
  const StepDigest* own = find_digest(*view.own.one.rank, step_of(view.own));
  const StepDigest* other = find_digest(*view.other.one.rank, step_of(view.own));
  if (op == nullptr || !op->label || op->label->phase != "inference" || op->label->module.empty())
    return std::nullopt;
  if (own == nullptr || other == nullptr) return std::nullopt;
  const std::uint32_t theirs = other->begun[Phase::inference];
  if (theirs == 0 || own->begun[Phase::inference] <= theirs) return std::nullopt;
  return Cause{Pattern::unequal_forwards,
               fmt::format("{} after {} forward{} without gradients, and {} ran more.",
                           ranks_that(view.other.ranks, "went on"), theirs, theirs == 1 ? "" : "s",
                           name_ranks(view.own.ranks)),
               op};
}

// A forward that bypasses the model's wrapper is not counted, but its gathers show that both sides made the
// call.
std::optional<Cause> stayed_longer_in_a_call(const View& view) {
  const Operation* op = view.own.one.operation;
  if (op == nullptr || !op->label || op->label->phase != "other" || op->label->module.empty())
    return std::nullopt;
  const auto met = last_meeting(view.own.one, *view.other.one.rank);
  if (!met || met->own.step != op->step || met->theirs.site() != op->site() || !met->theirs.label ||
      *met->theirs.label != *op->label)
    return std::nullopt;
  return Cause{Pattern::unequal_forwards,
               fmt::format("{} more forwards from that line than {}.", ranks_that(view.own.ranks, "ran"),
                           name_ranks(view.other.ranks)),
               op};
}

std::optional<Cause> keeps_to_the_routine(const View& view) {
  const Operation* op = view.own.one.operation;
  const Operation* theirs = view.other.one.operation;
  if (op == nullptr || theirs == nullptr || !breaks_routine_here(view.other.one)) return std::nullopt;
  if (breaks_routine_here(view.own.one) || !did_before(view.other, theirs->site(), 1) ||
      !did_before(view.other, op->site(), theirs->step))
    return std::nullopt;
  return Cause{Pattern::skipped_collective,
               fmt::format("{} the {} that it had issued in earlier steps.",
                           ranks_that(view.other.ranks, "left out"), name_of(op->kind)),
               op};
}

// The other side has always issued this side's operation at the end of an epoch, and is not yet at one.
bool other_is_in_mid_epoch(const View& view) {
  const Operation* op = view.own.one.operation;
  if (op == nullptr || is_new_to_the_other(view)) return false;
  if (steps_since_data_ran_out(view.other) && !is_between_batches(view.other)) return false;
  return std::ranges::all_of(view.other.one.rank->history, [&](const Operation& old) {
    if (old.site() != op->site()) return true;
    const StepDigest* digest = find_digest(*view.other.one.rank, old.step);
    return old.step < step_of(view.other) && digest != nullptr && digest->data_ran_out;
  });
}

// Any of them may be where the sides parted.
std::vector<Statement> conditions_of(const View& view) {
  std::vector<Statement> conditions;
  if (other_is_in_mid_epoch(view)) return conditions;
  for (const auto* statements : {&view.beside, &view.within, &view.guards})
    std::ranges::remove_copy_if(*statements, std::back_inserter(conditions), &Statement::is_loop);
  if (has_a_twin(view)) std::erase_if(conditions, [](const Statement& one) { return one.tests_the_rank(); });
  // The other side may have yet to decide one that it is in the midst of testing.
  const auto is_being_tested = [&](const Statement& one) {
    return std::ranges::any_of(frames_of(view.other), [&](const Frame& frame) {
      return frame.file == one.file && frame.line == one.block.line;
    });
  };
  if (!std::ranges::all_of(conditions, is_being_tested)) std::erase_if(conditions, is_being_tested);
  return conditions;
}

std::string sentence_on(const std::vector<Statement>& conditions, const View& view) {
  constexpr std::size_t kMostQuoted = 3;
  std::vector<std::string> deeds;
  for (const Statement& condition : conditions | std::views::take(kMostQuoted))
    deeds.push_back((condition.is_guard ? "got past " : "entered ") + condition.quoted());
  const std::string own = ranks_that(view.own.ranks, fmt::to_string(fmt::join(deeds, " and ")));
  if (conditions.size() == 1) return fmt::format("{}, and {} did not.", own, name_ranks(view.other.ranks));
  return fmt::format("{}. {} at one of these{}.", own, ranks_that(view.other.ranks, "went the other way"),
                     conditions.size() > kMostQuoted ? ", or at another on the way" : "");
}

Cause decision_at(const std::vector<Statement>& conditions, const View& view) {
  if (!std::ranges::all_of(conditions, &Statement::only_counts_steps))
    return {Pattern::local_decision, sentence_on(conditions, view)};
  return {
      Pattern::decision_by_count,
      sentence_on(conditions, view) +
          " Only a count is tested there, so the ranks count differently, or not all of them run that code."};
}

std::optional<Cause> took_a_branch(const View& view) {
  if (!view.in_sight || view.beside.empty() || view.beside[0].is_loop()) return std::nullopt;
  // A rank that is still in the step before has yet to come to the branch.
  const Operation* theirs = view.other.one.operation;
  if (theirs != nullptr && theirs->label && theirs->step < step_of(view.own)) return std::nullopt;
  const std::vector<Statement> conditions = conditions_of(view);
  if (conditions.empty()) return std::nullopt;
  return decision_at(conditions, view);
}

// The other side is in the midst of training, so a loop on this side's way, as over callbacks, is not one
// that it has left.
std::optional<Cause> decided_further_in(const View& view) {
  const std::vector<Statement> conditions = conditions_of(view);
  if (conditions.empty() || !is_in_each_step(view.other) || step_of(view.other) < step_of(view.own))
    return std::nullopt;
  std::optional<Cause> routine = keeps_to_the_routine(view);
  if (!routine && is_in_each_step(view.own)) return std::nullopt;
  if (!routine || !conditions[0].is_guard) return decision_at(conditions, view);
  routine->sentence += ' ' + sentence_on(conditions, view);
  return routine;
}

// As a loop over metrics does. The sides were last together in it, so the other has left no loop further out.
std::optional<Cause> goes_round_within_a_step(const View& view) {
  const Operation* op = view.own.one.operation;
  if (op == nullptr || op->label || view.own.one.rank->steps == 0) return std::nullopt;
  const auto met = last_meeting(view.own.one, *view.other.one.rank);
  if (!met || met->own.step != op->step || met->theirs.site() != op->site()) return std::nullopt;
  if (view.other.one.operation != nullptr) {
    const auto theirs = last_meeting(view.other.one, *view.own.one.rank);
    if (theirs && theirs->theirs.id > met->own.id) return std::nullopt;
  }
  std::optional<Statement> innermost;
  for (const auto* statements : {&view.beside, &view.within}) {
    for (const Statement& loop : *statements | std::views::filter(&Statement::is_loop)) innermost = loop;
  }
  if (view.comprehension) innermost = view.comprehension;
  if (!innermost) return std::nullopt;
  return Cause{Pattern::left_inner_loop_early,
               fmt::format("{} round the loop {} more often than {}.", ranks_that(view.own.ranks, "went"),
                           innermost->quoted(), name_ranks(view.other.ranks)),
               op};
}

// Its earlier epochs ended with its loader, and this one has not.
bool broke_out_of_its_epoch(const Path& path) {
  return !steps_since_data_ran_out(path) &&
         std::ranges::any_of(path.one.rank->digests, [&](const StepDigest& digest) {
           return digest.data_ran_out && digest.step < step_of(path);
         });
}

std::optional<Cause> is_still_in_a_loop(const View& view) {
  const bool other_has_left = view.other.one.operation == nullptr;
  const auto loop = std::ranges::find_if(view.beside, &Statement::is_loop);
  if ((!view.in_sight && !other_has_left) || loop == view.beside.end()) return std::nullopt;
  // Both left it, and this side has entered it again.
  if (view.shares_a_loop && std::ranges::count_if(view.beside, &Statement::is_loop) == 1 &&
      is_in_each_step(view.own) && both_finished_the_epoch(view))
    return std::nullopt;
  return Cause{Pattern::left_loop_early,
               fmt::format("{} the loop {} before {}.", ranks_that(view.other.ranks, "left"), loop->quoted(),
                           name_ranks(view.own.ranks)),
               nullptr,
               is_in_each_step(view.own) && view.own.one.operation->label &&
                   step_of(view.own) == step_of(view.other) && broke_out_of_its_epoch(view.other)};
}

// For a loop that is a library's, or whose source we do not have.
std::optional<Cause> is_still_training(const View& view) {
  const Operation* op = view.own.one.operation;
  const Operation* theirs = view.other.one.operation;
  if (view.in_sight || op == nullptr) return std::nullopt;
  // Inside one call of the user's, rank 0 may be doing its own chores. No other rank has any.
  const bool at_the_end = theirs == nullptr || theirs->kind == OpKind::barrier ||
                          (view.other.ranks[0] != 0 && theirs->stack && theirs->stack->caller &&
                           std::ranges::equal(frames_of(view.own), frames_of(view.other)));
  if (!at_the_end) return std::nullopt;
  if (!is_in_each_step(view.own) || is_in_each_step(view.other)) return std::nullopt;
  return Cause{Pattern::left_loop_early,
               fmt::format("{} training before {}.", ranks_that(view.other.ranks, "stopped"),
                           name_ranks(view.own.ranks))};
}

// As for one at the end of each epoch, which is too seldom for leaving it out to break a routine.
std::optional<Cause> was_passed_over(const View& view) {
  const Operation* op = view.own.one.operation;
  if (op == nullptr || op->label || is_in_each_step(view.own) || !is_in_each_step(view.other) ||
      step_of(view.own) != step_of(view.other) || is_new_to_the_other(view))
    return std::nullopt;
  // A side that comes here before its usual time has left its loop early instead.
  std::vector<std::uint32_t> steps{0};
  for (const Operation& old : view.own.one.rank->history) {
    if (old.site() == op->site() && old.id < op->id && old.step != steps.back()) steps.push_back(old.step);
  }
  if (steps.size() < 2 || op->step - steps.back() != steps.back() - steps.end()[-2]) return std::nullopt;
  return Cause{Pattern::passed_over,
               fmt::format("{} without the {} that all had issued at step {}.",
                           ranks_that(view.other.ranks, "went on training"), name_of(op->kind), steps.back()),
               op};
}

bool syncs_buffers(const Operation* op) {
  return op->kind == OpKind::broadcast && op->label && *op->label == Label{"inference"} && op->stack &&
         !op->stack->caller;
}

// The surest first.
constexpr std::array kRules{ran_out_of_data,      under_a_rank_test,        logged_alone,
                            ran_more_forwards,    stayed_longer_in_a_call,  took_a_branch,
                            decided_further_in,   goes_round_within_a_step, is_still_in_a_loop,
                            keeps_to_the_routine, was_passed_over,          is_still_training};

// The line of a helper that is called from many places says little by itself.
void add_calls(const View& view, Finding& finding) {
  if (view.calls.size() < 2) return;
  std::vector<std::string> places;
  constexpr std::size_t kInnermost = 4;
  for (const Frame& call : std::span(view.calls).last(std::min(view.calls.size(), kInnermost)))
    places.push_back(fmt::format("{}:{} in {}", short_path(call.file), call.line, call.function));
  finding.clues.push_back(
      fmt::format("{} {}.", ranks_that(view.own.ranks, "got there through"), fmt::join(places, ", then ")));
}

}  // namespace

bool is_in_each_step(const Path& path) {
  return path.one.operation != nullptr && did_before(path, path.one.operation->site(), 1);
}

std::vector<int> explain_paths(const Path& first, const Path& second, const Sources& sources,
                               Finding& finding) {
  for (const Path* path : {&first, &second})
    std::ranges::copy(frames_of(*path), std::back_inserter(finding.lines));
  const View of_first = view_of(first, second, sources);
  const View of_second = view_of(second, first, sources);
  add_calls(of_first, finding);
  add_calls(of_second, finding);
  // Of two branches, the ranks parted at the upper one. The others have not come to the lower one yet.
  const bool second_is_above = !of_first.beside.empty() && !of_second.beside.empty() &&
                               of_second.beside[0].block.line < of_first.beside[0].block.line;
  const auto views = second_is_above ? std::array{&of_second, &of_first} : std::array{&of_first, &of_second};
  for (const auto rule : kRules) {
    for (const View* view : views) {
      const auto cause = rule(*view);
      if (!cause) continue;
      finding.summary += ' ' + cause->sentence;
      if (cause->at != nullptr) finding.location = location_of(cause->at->stack);
      advise(cause->pattern, first.one.rank->traits | second.one.rank->traits, finding);
      if (cause->blames_the_other) return view->other.ranks;
      if (cause->pattern != Pattern::rank_only_collective) return {};
      if (syncs_buffers(view->own.one.operation))
        finding.advice +=
            " That broadcast is DDP's, of its buffers: to evaluate on one rank, call the model's .module.";
      const View& opposite = view == &of_first ? of_second : of_first;
      return std::ranges::any_of(opposite.beside, &Statement::tests_the_rank) ? std::vector<int>{}
                                                                              : view->own.ranks;
    }
  }
  return {};
}

}  // namespace doctor
