// A test double for Gloo and NCCL: it says when an operation can finish. It shares no code with the analyzer.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <tuple>

#include "tests/unit/program.hpp"

namespace doctor::test {

class SimulatedBackend {
 public:
  struct Posted {
    int rank;
    Action action;
    bool done = false;
    int source = -1;  // of the message that a receive took
    std::size_t position = 0;
  };

  explicit SimulatedBackend(const std::vector<std::vector<int>>& groups) : groups_(groups) {}

  const Posted& post(int rank, const Action& action) {
    Posted& posted = posted_.emplace_back(Posted{rank, action});
    if (is_point_to_point(action.call.kind)) {
      post_message(posted);
    } else {
      post_collective(posted);
    }
    return posted;
  }

  // The ranks whose death would fail this operation.
  [[nodiscard]] std::vector<int> lacking(const Posted& posted) const {
    const Action& action = posted.action;
    if (posted.done || action.call.peer == kAnyPeer) return {};
    if (is_point_to_point(action.call.kind)) return {action.call.peer};
    std::vector<int> absent = groups_[action.group];
    for (const Posted* present : meetings_.at({action.group, posted.position}))
      std::erase(absent, present->rank);
    return absent;
  }

  bool broken = false;  // nothing finishes any more

 private:
  static auto on_the_wire(const Posted* posted) {
    const Call& call = posted->action.call;
    return std::tuple(call.kind, call.peer, call.count * call.item_size);
  }

  static bool splits_agree(const std::vector<Posted*>& meeting) {
    for (std::size_t from = 0; from < meeting.size(); ++from) {
      for (std::size_t to = 0; to < meeting[from]->action.send_sizes.size(); ++to) {
        if (meeting[from]->action.send_sizes[to] != meeting[to]->action.recv_sizes[from]) return false;
      }
    }
    return true;
  }

  void post_collective(Posted& posted) {
    const int group = posted.action.group;
    posted.position = issued_[{group, posted.rank}]++;
    std::vector<Posted*>& meeting = meetings_[{group, posted.position}];
    meeting.insert(std::ranges::lower_bound(meeting, posted.rank, {}, &Posted::rank), &posted);
    if (broken || std::ranges::count(meeting, on_the_wire(&posted), on_the_wire) < std::ssize(meeting))
      return;

    const bool everyone = meeting.size() == groups_[group].size() && splits_agree(meeting);
    const int root = posted.action.call.peer;
    const bool root_has_sent =
        posted.action.call.kind == OpKind::broadcast && std::ranges::count(meeting, root, &Posted::rank) == 1;
    for (Posted* member : meeting)
      member->done = member->done || everyone || (root_has_sent && member->rank != root);
  }

  void post_message(Posted& posted) {
    const auto sides = [&](Posted* other) {
      return posted.action.call.kind == OpKind::send ? std::pair(&posted, other) : std::pair(other, &posted);
    };
    const auto partner = std::ranges::find_if(unmatched_, [&](Posted* other) {
      const auto [send, recv] = sides(other);
      const Call& from = send->action.call;
      const Call& to = recv->action.call;
      return from.kind != to.kind && send->action.group == recv->action.group && from.tag == to.tag &&
             from.peer == recv->rank && (to.peer == send->rank || to.peer == kAnyPeer);
    });
    if (partner == unmatched_.end()) return unmatched_.push_back(&posted);
    const auto [send, recv] = sides(*partner);
    unmatched_.erase(partner);
    send->done = recv->done = !broken && send->action.call.count <= recv->action.call.count;
    recv->source = send->rank;
  }

  const std::vector<std::vector<int>>& groups_;
  std::deque<Posted> posted_;
  std::map<std::pair<int, int>, std::size_t> issued_;
  std::map<std::pair<int, std::size_t>, std::vector<Posted*>> meetings_;
  std::vector<Posted*> unmatched_;
};

}  // namespace doctor::test
