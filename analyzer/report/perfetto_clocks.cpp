#include "analyzer/report/perfetto_clocks.hpp"

#include <algorithm>
#include <ranges>

namespace doctor::perfetto {
namespace {

using Clock = std::vector<Excerpt*>;

// A rank whose host is unknown has a clock of its own.
std::vector<Clock> find_clocks(std::vector<Excerpt>& excerpts) {
  std::vector<Clock> clocks;
  std::map<std::string_view, std::size_t> by_host;
  for (Excerpt& excerpt : excerpts) {
    if (std::ranges::none_of(excerpt.operations, is_timed)) continue;
    const Identity& identity = excerpt.rank->identity;
    const bool known = identity.one_host || !identity.host.empty();
    const std::size_t clock =
        known ? by_host.emplace(identity.host, clocks.size()).first->second : clocks.size();
    clocks.resize(std::max(clocks.size(), clock + 1));
    clocks[clock].push_back(&excerpt);
  }
  return clocks;
}

// When each collective ended, on one clock.
using Meetings = std::map<std::tuple<int, GroupKey, std::uint64_t>, Time>;

Meetings meetings_of(const Clock& clock) {
  Meetings meetings;
  for (const Excerpt* excerpt : clock) {
    for (const Operation* op : excerpt->operations) {
      const bool finished = op->outcome == Outcome::completed || op->device == DeviceState::finished;
      if (finished && is_timed(op) && is_collective(op->kind) && op->position != kNoPosition)
        meetings[{excerpt->rank->identity.attempt, op->group, op->position}] =
            std::max(op->issued, op->ended);
    }
  }
  return meetings;
}

std::pair<Time, Time> span_of(const Clock& clock) {
  std::pair span(Time::max(), Time::min());
  for (const Excerpt* excerpt : clock) {
    for (const Operation* op : excerpt->operations | std::views::filter(is_timed))
      span = {std::min(span.first, op->issued), std::max(span.second, op->issued)};
  }
  return span;
}

}  // namespace

std::size_t align_clocks(std::vector<Excerpt>& excerpts) {
  const std::vector<Clock> clocks = find_clocks(excerpts);
  Meetings placed;
  Time earliest = Time::max();
  for (const Clock& clock : clocks) {
    const Meetings own = meetings_of(clock);
    const auto [first, last] = span_of(clock);
    // With no collective in common, the clocks' last operations are put together.
    Duration shift = -last;
    Time latest = Time::min();
    for (const auto& [collective, ended] : own) {
      const auto theirs = placed.find(collective);
      if (theirs != placed.end() && ended > latest)
        std::tie(latest, shift) = std::pair(ended, theirs->second - ended);
    }
    for (const auto& [collective, ended] : own) placed.emplace(collective, ended + shift);
    for (Excerpt* excerpt : clock) excerpt->shift = shift;
    earliest = std::min(earliest, first + shift);
  }
  for (const Clock& clock : clocks) {
    for (Excerpt* excerpt : clock) excerpt->shift -= earliest;
  }
  return clocks.size();
}

}  // namespace doctor::perfetto
