#include "analyzer/cause/control_flow.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "analyzer/cause/advice.hpp"
#include "analyzer/frames.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

struct Cause {
  Pattern pattern;
  std::string sentence;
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

const StepDigest* step_of(const Path& path) {
  return find_digest(*path.one.rank,
                     path.one.operation != nullptr ? path.one.operation->step : path.one.rank->steps);
}

std::optional<Cause> ran_out_of_data(const View& view) {
  const StepDigest* own = step_of(view.own);
  const StepDigest* other = step_of(view.other);
  if (own == nullptr || other == nullptr || !own->data_ran_out || other->data_ran_out ||
      own->step != other->step)
    return std::nullopt;
  return Cause{Pattern::uneven_batches,
               fmt::format("{} while {} had more.", ranks_that(view.own.ranks, "ran out of batches"),
                           name_ranks(view.other.ranks))};
}

std::optional<Cause> under_a_rank_test(const View& view) {
  for (const auto* statements : {&view.beside, &view.within}) {
    const auto test = std::ranges::find_if(*statements, tests_the_rank);
    // If both sides stand under the one test, they were written to meet.
    if (test == statements->end() || test->block.text.ends_with("... else:")) continue;
    return Cause{Pattern::rank_only_collective,
                 fmt::format("{} a collective under {}, which the others do not enter.",
                             ranks_that(view.own.ranks, "issued"), test->quoted())};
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
  const StepDigest* own = step_of(view.own);
  const StepDigest* other = step_of(view.other);
  if (op == nullptr || !op->label || op->label->phase != "inference" || op->label->module.empty())
    return std::nullopt;
  if (own == nullptr || other == nullptr || own->step != other->step) return std::nullopt;
  const std::uint32_t theirs = other->begun[Phase::inference];
  if (theirs == 0 || own->begun[Phase::inference] <= theirs) return std::nullopt;
  return Cause{Pattern::unequal_forwards,
               fmt::format("{} after {} forward{} without gradients, and {} ran more.",
                           ranks_that(view.other.ranks, "went on"), theirs, theirs == 1 ? "" : "s",
                           name_ranks(view.own.ranks))};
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

// For a loop that is a library's, or whose source we do not have.
std::optional<Cause> is_still_training(const View& view) {
  const Operation* op = view.own.one.operation;
  const Operation* theirs = view.other.one.operation;
  if (view.in_sight || op == nullptr || (theirs != nullptr && theirs->kind != OpKind::barrier))
    return std::nullopt;
  const auto did_before = [](const Path& path) {
    const Operation& now = *path.one.operation;
    return std::ranges::any_of(path.one.rank->history, [&](const Operation& old) {
      return old.site() == now.site() && old.step + 1 == now.step;
    });
  };
  if (!did_before(view.own) || (theirs != nullptr && did_before(view.other))) return std::nullopt;
  return Cause{Pattern::left_loop_early,
               fmt::format("{} training before {}.", ranks_that(view.other.ranks, "stopped"),
                           name_ranks(view.own.ranks))};
}

// The surest first.
constexpr std::array kRules{ran_out_of_data, under_a_rank_test,  ran_more_forwards,
                            took_a_branch,   is_still_in_a_loop, is_still_training};

}  // namespace

void explain_paths(const Path& first, const Path& second, const Sources& sources, Finding& finding) {
  for (const Path* path : {&first, &second})
    std::ranges::copy(frames_of(*path), std::back_inserter(finding.lines));
  const std::array views{view_of(first, second, sources), view_of(second, first, sources)};
  for (const auto rule : kRules) {
    for (const View& view : views) {
      const auto cause = rule(view);
      if (!cause) continue;
      finding.summary += ' ' + cause->sentence;
      return advise(cause->pattern, first.one.rank->traits | second.one.rank->traits, finding);
    }
  }
}

}  // namespace doctor
