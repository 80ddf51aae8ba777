#include "analyzer/cause/lineup.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analyzer/words.hpp"

namespace doctor {
namespace {

// Newest first.
std::vector<const Operation*> lead_up_to(const Rank& rank, GroupKey group, std::uint64_t last_position) {
  std::vector<const Operation*> operations;
  for (const Operation& op : rank.history | std::views::reverse) {
    if (op.group != group || !is_collective(op.kind) || op.position > last_position) continue;
    if (op.outcome == Outcome::raised && !operations.empty()) continue;
    if (op.position != last_position - operations.size()) break;
    operations.push_back(&op);
  }
  return operations;
}

// With the step and the line only where the two differ in them.
std::string cell_of(const Job& job, const Operation& op, const Operation& other) {
  std::string text = describe_in_group(job, op);
  const auto line_of = [](const Operation& of) {
    return of.stack && !of.stack->users.empty() ? of.stack->users[0].line : 0;
  };
  if (line_of(op) != line_of(other) && line_of(op) != 0) text += fmt::format(", line {}", line_of(op));
  if (op.step != other.step) text += fmt::format(", step {}", op.step);
  return text;
}

}  // namespace

std::vector<Suspect> Lineup::at(std::size_t row) const {
  std::vector<Suspect> suspects;
  for (std::size_t i = 0; i < ranks.size(); ++i) suspects.push_back({ranks[i], rows[row][i]});
  return suspects;
}

Lineup line_up(std::vector<const Rank*> ranks, GroupKey group, std::uint64_t last_position) {
  std::vector<std::vector<const Operation*>> backwards;
  for (const Rank* rank : ranks) backwards.push_back(lead_up_to(*rank, group, last_position));
  Lineup lineup{.ranks = std::move(ranks)};
  std::size_t back = backwards.empty() ? 0 : backwards[0].size();
  for (const auto& operations : backwards) back = std::min(back, operations.size());
  while (back-- > 0) {
    auto& row = lineup.rows.emplace_back();
    for (const auto& operations : backwards) row.push_back(operations[back]);
  }
  return lineup;
}

std::optional<Meeting> last_meeting(const Suspect& suspect, const Rank& other) {
  const Operation& op = *suspect.operation;
  const auto& history = suspect.rank->history;
  const auto last = std::find_if(history.rbegin(), history.rend(), [&](const Operation& old) {
    return old.id < op.id && old.site() == op.site() && old.group == op.group;
  });
  const Operation* theirs =
      last != history.rend() ? find_operation(other, channel_of(*last), last->position) : nullptr;
  return theirs != nullptr ? std::optional(Meeting{*last, *theirs}) : std::nullopt;
}

Diff diff_around(const Job& job, const Lineup& lineup, std::size_t origin, std::size_t culprit,
                 std::size_t peer) {
  constexpr std::size_t kAround = 2;
  Diff diff{.rank = lineup.ranks[culprit]->number(), .peer = lineup.ranks[peer]->number()};
  for (std::size_t row = origin - std::min(origin, kAround); row < lineup.rows.size(); ++row) {
    if (row > origin + kAround && row + 1 < lineup.rows.size()) continue;
    const Operation& own = *lineup.rows[row][culprit];
    const Operation& theirs = *lineup.rows[row][peer];
    diff.rows.push_back({fmt::format("collective {}", own.position + 1), cell_of(job, own, theirs),
                         cell_of(job, theirs, own)});
  }
  return diff;
}

}  // namespace doctor
