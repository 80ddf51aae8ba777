#include "analyzer/cause/left_out.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analyzer/cause/advice.hpp"
#include "analyzer/diagnose/situation.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

bool is_same_call(const Operation& one, const Operation& other) {
  return one.kind == other.kind && one.site() == other.site() && one.group == other.group &&
         one.peer == other.peer;
}

// The rank's last call like `awaited`, if that was its only one in the step before, and it has made none
// since.
const Operation* call_of_last_step(const Rank& rank, const Operation& awaited) {
  auto alike =
      rank.history | std::views::reverse | std::views::filter([&](const Operation& op) {
        return op.id >= rank.whole_from && op.position < awaited.position && is_same_call(op, awaited);
      });
  const auto last = alike.begin();
  if (last == alike.end() || last->step + 1 != awaited.step) return nullptr;
  const auto earlier = std::next(last);
  return earlier == alike.end() || earlier->step + 1 == last->step ? &*last : nullptr;
}

bool has_joined_its_neighbours(const Rank& rank, const Operation& call) {
  const auto& history = rank.history;
  const auto at = std::ranges::find(history, call.id, &Operation::id);
  if (at == history.begin() || std::next(at) == history.end()) return false;
  const auto are_the_neighbours = [&](const Operation& first, const Operation& second) {
    return is_same_call(first, *std::prev(at)) && is_same_call(second, *std::next(at)) &&
           second.step == std::next(at)->step + 1;
  };
  return std::adjacent_find(std::next(at), history.end(), are_the_neighbours) != history.end();
}

}  // namespace

bool have_left_out(const Job& job, const std::vector<int>& ranks, const Suspect& waiter) {
  const Operation& awaited = *waiter.operation;
  if (ranks.empty() || !is_collective(awaited.kind) || awaited.site() == 0) return false;
  const Operation* waiters_call = call_of_last_step(*waiter.rank, awaited);
  return waiters_call != nullptr && std::ranges::all_of(ranks, [&](int number) {
           const Rank& rank = *job.rank(number);
           if (issued_on(rank, channel_of(awaited)) != awaited.position) return false;
           // With its data at an end, it may take one more step for the gradients that it has accumulated.
           const StepDigest* digest = find_digest(rank, awaited.step);
           if (digest != nullptr && digest->data_ran_out) return false;
           const Operation* call = call_of_last_step(rank, awaited);
           return call != nullptr && call->position == waiters_call->position &&
                  (rank.steps > awaited.step || has_joined_its_neighbours(rank, *call));
         });
}

void explain_left_out(const std::vector<int>& ranks, const Operation& awaited, Finding& finding) {
  finding.step = awaited.step;
  finding.location = location_of(awaited.stack);
  finding.headline = divergence_at(awaited.step, ranks);
  finding.summary += fmt::format(" {} the {} that had been part of each step until then.",
                                 ranks_that(ranks, "went past"), name_of(awaited.kind));
  advise(Pattern::skipped_collective, 0, finding);
}

}  // namespace doctor
