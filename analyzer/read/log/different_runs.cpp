#include "analyzer/read/log/different_runs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

namespace doctor {
namespace {

using Events = std::vector<const Event*>;

[[noreturn]] void refuse(const Event& one, const Event& other, const std::string& why) {
  throw std::runtime_error(fmt::format("{} and {} are logs of different runs, as {}. Give one", one.line.file,
                                       other.line.file, why));
}

// Copies of a rank's output begin with the same failure.
void compare_failures(int rank, const Events& events) {
  const Event* first = nullptr;
  std::set<std::string_view> files;
  for (const Event* event : events) {
    const bool tells = event->topic == Topic::work || event->topic == Topic::failure ||
                       event->line.symptom == Symptom::raised;
    if (!tells || !files.insert(event->line.file).second) continue;
    if (first == nullptr) first = event;
    if (event->topic != first->topic || event->sequence != first->sequence ||
        event->exception.type != first->exception.type)
      refuse(*first, *event, fmt::format("rank {} fails differently in each", rank));
  }
}

// A node's torchrun reports one failure for an attempt.
void compare_launchers(const EventsByRank& events) {
  std::map<int, const Event*> by_first_rank;
  for (const auto& [rank, its_events] : events) {
    for (const Event* event : its_events) {
      if (!event->local_rank) continue;
      const Event& other = *by_first_rank.try_emplace(rank - *event->local_rank, event).first->second;
      if (other.line.file != event->line.file && other.pid != event->pid)
        refuse(other, *event, "each has a failure of its own on the same node");
    }
  }
}

// A log shows a barrier as the all_reduce that it is made of.
bool may_be_the_same(OpKind logged, OpKind dumped) {
  const auto plain = [](OpKind kind) { return kind == OpKind::barrier ? OpKind::all_reduce : kind; };
  return dumped == OpKind::unknown || plain(logged) == plain(dumped);
}

bool contradicts(const Event& event, const Rank& rank) {
  const OpKind kind = event.operation.kind;
  // A back end may record the other kinds as what it builds them from.
  if (rank.history.empty() ||
      (kind != OpKind::all_reduce && kind != OpKind::broadcast && kind != OpKind::barrier))
    return false;
  if (event.topic == Topic::work) {
    return std::ranges::none_of(rank.history, [&](const Operation& op) {
      return (op.position == kNoPosition || op.position + 1 == event.sequence) &&
             may_be_the_same(kind, op.kind);
    });
  }
  return event.topic == Topic::failure && rank.history.back().has(op_flag::kGloo) &&
         !may_be_the_same(kind, rank.history.back().kind) &&
         std::ranges::none_of(rank.open, [&](const OpenOperation& open) {
           return may_be_the_same(kind, open.operation.kind);
         });
}

void compare_with_dump(int number, const Events& events, const UntracedJob& job) {
  const auto rank = job.ranks.find(number);
  const auto first = std::ranges::find_if(events, [](const Event* event) {
    return event->topic == Topic::work || event->topic == Topic::failure;
  });
  const bool outside = job.size_known && number >= job.size;
  if (!outside && (rank == job.ranks.end() || first == events.end() || !contradicts(**first, rank->second)))
    return;
  throw std::runtime_error(
      fmt::format("{} and the Flight Recorder dumps are of different runs, as {}. Give one or the other",
                  (outside ? events.front() : *first)->line.file,
                  outside ? fmt::format("the dumps' job has no rank {}", number)
                          : fmt::format("rank {}'s dump lacks the collective that it failed in", number)));
}

}  // namespace

void refuse_different_runs(const EventsByRank& events, const UntracedJob& job) {
  for (const auto& [rank, its_events] : events) {
    compare_failures(rank, its_events);
    compare_with_dump(rank, its_events, job);
  }
  compare_launchers(events);
}

}  // namespace doctor
