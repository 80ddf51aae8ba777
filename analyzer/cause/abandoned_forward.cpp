#include "analyzer/cause/abandoned_forward.hpp"

#include <algorithm>
#include <ranges>

namespace doctor {
namespace {

bool is_in_forward(const Operation& op) {
  return op.label && op.label->phase == "forward";
}

bool is_a_gather_of_forward(const Operation& op) {
  return is_in_forward(op) && !op.label->module.empty();
}

std::int64_t forwards_without_backward(const StepDigest* digest) {
  return digest != nullptr ? std::int64_t{digest->begun[Phase::forward]} - digest->begun[Phase::backward] : 0;
}

// A step may run two forwards for each backward, so the step before sets the measure.
bool has_a_forward_to_spare(const Rank& rank, std::uint64_t step) {
  const bool one_is_pending = step == rank.steps && !(rank.label && rank.label->phase == "backward");
  return forwards_without_backward(find_digest(rank, step)) - (one_is_pending ? 1 : 0) >
         forwards_without_backward(step > 0 ? find_digest(rank, step - 1) : nullptr);
}

bool began_anew(const Lineup& lineup, std::size_t split, std::size_t column) {
  const Operation& op = *lineup.rows[split][column];
  for (const auto& row : lineup.rows | std::views::take(split) | std::views::reverse) {
    if (row[column]->step != op.step || !is_in_forward(*row[column])) break;
    if (*row[column]->label == *op.label) return has_a_forward_to_spare(*lineup.ranks[column], op.step);
  }
  return false;
}

bool is_called_from(const Operation& op, const Stack& call) {
  const auto outermost_first = std::views::reverse;
  return op.stack && op.stack->users.size() >= call.users.size() &&
         std::ranges::equal(call.users | outermost_first,
                            op.stack->users | outermost_first | std::views::take(call.users.size()));
}

// Nothing has marked the forward's end, and yet the rank is no longer in the call, or is out of batches.
bool went_elsewhere(const Rank& rank, const Operation& op, const Operation& before) {
  const StepDigest* digest = find_digest(rank, op.step);
  if (digest == nullptr || !is_a_gather_of_forward(before) || before.step != op.step) return false;
  if (!is_in_forward(op)) return !op.label && digest->a_loader_ended && digest->begun[Phase::data] == 0;
  return digest->forward && is_called_from(before, *digest->forward) && !is_called_from(op, *digest->forward);
}

}  // namespace

std::optional<Skip> find_abandoned_forward(const Lineup& lineup, std::size_t split) {
  if (split == 0) return std::nullopt;
  Skip skip{.row = split, .deed = Skip::Deed::abandoned};
  for (std::size_t i = 0; i < lineup.ranks.size(); ++i) {
    const Operation& op = *lineup.rows[split][i];
    if (is_a_gather_of_forward(op) ? began_anew(lineup, split, i)
                                   : went_elsewhere(*lineup.ranks[i], op, *lineup.rows[split - 1][i])) {
      skip.doers.push_back(i);
    } else if (is_a_gather_of_forward(op) && (!skip.module || *skip.module == *op.label)) {
      skip.module = *op.label;
    } else {
      return std::nullopt;
    }
  }
  return skip.module && !skip.doers.empty() ? std::optional(skip) : std::nullopt;
}

}  // namespace doctor
