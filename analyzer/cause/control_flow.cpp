#include "analyzer/cause/control_flow.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "analyzer/cause/advice.hpp"
#include "analyzer/diagnose/situation.hpp"
#include "analyzer/frames.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

struct Cause {
  Pattern pattern;
  std::string sentence;
  const Operation* at = nullptr;  // if it shows the cause better than the culprit's own operation does
};

struct Statement {
  std::string file;
  SourceLine::Block block;

  [[nodiscard]] bool is_loop() const {
    return block.text.starts_with("for") || block.text.starts_with("while");
  }
  [[nodiscard]] std::string quoted() const {
    return fmt::format("`{}` ({}:{})", block.text, short_path(file), block.line);
  }
};

// One side, as seen from the other.
struct View {
  const Path& own;
  const Path& other;
  bool in_sight = false;          // both sides' source is known
  std::vector<Statement> beside;  // in that function, around this side's line alone; outermost first
  std::vector<Statement> within;  // in the functions that it calls from there
};

std::span<const Frame> frames_of(const Path& path) {
  const Operation* op = path.one.operation;
  return op != nullptr && op->stack ? std::span(op->stack->users) : std::span<const Frame>();
}

View view_of(const Path& own, const Path& other, const Sources& sources) {
  View view{own, other};
  const auto mine = frames_of(own) | std::views::reverse;
  const auto theirs = frames_of(other) | std::views::reverse;
  const auto [parted, their_frame] = std::ranges::mismatch(mine, theirs);
  const SourceLine* their_source =
      their_frame != theirs.end() && parted != mine.end() && their_frame->file == parted->file
          ? find_source(sources, *their_frame)
          : nullptr;
  for (auto frame = parted; frame != mine.end(); ++frame) {
    const SourceLine* source = find_source(sources, *frame);
    if (source == nullptr) continue;
    if (frame == parted) {
      view.in_sight = their_source != nullptr && their_frame->function == frame->function;
    }
    for (const SourceLine::Block& block : source->blocks | std::views::reverse) {
      if (their_source != nullptr && std::ranges::count(their_source->blocks, block) != 0) continue;
      (frame == parted ? view.beside : view.within).push_back({frame->file, block});
    }
  }
  return view;
}

bool tests_the_rank(const Statement& statement) {
  std::string text;
  for (const unsigned char c : statement.block.text) {
    if (c != ' ' && c != '(' && c != ')') text += static_cast<char>(std::tolower(c));
  }
  constexpr std::array kTests{"rank==",      "rank!=",    "rank>",   "rank<",        "rankin",
                              "rank:",       "index==0",  "is_main", "main_process", "process_zero",
                              "global_zero", "rank_zero", "rank0",   "master"};
  return !statement.is_loop() &&
         std::ranges::any_of(kTests, [&](const char* test) { return text.find(test) != std::string::npos; });
}

std::uint64_t step_of(const Path& path) {
  return path.one.operation != nullptr ? path.one.operation->step : path.one.rank->steps;
}

// A framework that fetches one batch ahead finds the end a step early.
std::optional<Cause> ran_out_of_data(const View& view) {
  const auto steps_since = [](const Path& path) {
    for (const std::uint64_t back : {1, 0}) {
      const StepDigest* digest = find_digest(*path.one.rank, step_of(path) - back);
      if (digest != nullptr && digest->data_ran_out) return std::optional(back);
    }
    return std::optional<std::uint64_t>();
  };
  if (step_of(view.own) != step_of(view.other) || steps_since(view.own) <= steps_since(view.other))
    return std::nullopt;
  return Cause{Pattern::uneven_batches,
               fmt::format("{} while {} had more.", ranks_that(view.own.ranks, "ran out of batches"),
                           name_ranks(view.other.ranks))};
}

std::optional<Cause> under_a_rank_test(const View& view) {
  for (const auto* statements : {&view.beside, &view.within}) {
    const auto test = std::ranges::find_if(*statements, tests_the_rank);
    // An `else` is the path of most ranks.
    if (test == statements->end() || test->block.text.ends_with("... else:")) continue;
    return Cause{Pattern::rank_only_collective,
                 fmt::format("{} a collective under {}, which the others do not enter.",
                             ranks_that(view.own.ranks, "issued"), test->quoted()),
                 view.own.one.operation};
  }
  const Operation* op = view.own.one.operation;
  const Traits traits = op != nullptr && op->stack ? op->stack->traits : 0;
  if ((traits & trait::kRankZeroOnly) != 0) {
    return Cause{Pattern::rank_only_collective,
                 ranks_that(view.own.ranks, "issued a collective in a rank_zero_only function.")};
  }
  return std::nullopt;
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

std::optional<Cause> took_a_branch(const View& view) {
  if (!view.in_sight || view.beside.empty() || view.beside[0].is_loop()) return std::nullopt;
  return Cause{Pattern::local_decision,
               fmt::format("{} {}, and {} did not.", ranks_that(view.own.ranks, "entered"),
                           view.beside[0].quoted(), name_ranks(view.other.ranks))};
}

std::optional<Cause> is_still_in_a_loop(const View& view) {
  const bool other_has_left = view.other.one.operation == nullptr;
  const auto loop = std::ranges::find_if(view.beside, &Statement::is_loop);
  if ((!view.in_sight && !other_has_left) || loop == view.beside.end()) return std::nullopt;
  return Cause{Pattern::left_loop_early,
               fmt::format("{} the loop {} before {}.", ranks_that(view.other.ranks, "left"), loop->quoted(),
                           name_ranks(view.own.ranks))};
}

bool did_before(const Path& path, std::uint64_t site, std::uint32_t steps_back) {
  const std::uint32_t step = path.one.operation->step;
  return std::ranges::any_of(path.one.rank->history, [&](const Operation& old) {
    return old.site() == site && old.step < step && step - old.step <= steps_back;
  });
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
  if (!did_before(view.own, op->site(), 1) ||
      (theirs != nullptr && did_before(view.other, theirs->site(), 1)))
    return std::nullopt;
  return Cause{Pattern::left_loop_early,
               fmt::format("{} training before {}.", ranks_that(view.other.ranks, "stopped"),
                           name_ranks(view.own.ranks))};
}

bool syncs_buffers(const Operation* op) {
  return op->kind == OpKind::broadcast && op->label && *op->label == Label{"inference"} && op->stack &&
         !op->stack->caller;
}

// The surest first.
constexpr std::array kRules{ran_out_of_data,    under_a_rank_test,    ran_more_forwards, took_a_branch,
                            is_still_in_a_loop, keeps_to_the_routine, is_still_training};

}  // namespace

std::vector<int> explain_paths(const Path& first, const Path& second, const Sources& sources,
                               Finding& finding) {
  for (const Path* path : {&first, &second})
    std::ranges::copy(frames_of(*path), std::back_inserter(finding.lines));
  const View of_first = view_of(first, second, sources);
  const View of_second = view_of(second, first, sources);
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
      if (cause->pattern != Pattern::rank_only_collective) return {};
      if (syncs_buffers(view->own.one.operation))
        finding.advice +=
            " That broadcast is DDP's, of its buffers: to evaluate on one rank, call the model's .module.";
      const View& opposite = view == &of_first ? of_second : of_first;
      return std::ranges::any_of(opposite.beside, tests_the_rank) ? std::vector<int>{} : view->own.ranks;
    }
  }
  return {};
}

}  // namespace doctor
