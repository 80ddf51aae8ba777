#include "analyzer/waits.hpp"

#include <algorithm>
#include <ranges>
#include <tuple>
#include <utility>

namespace doctor {
namespace {

class WaitFinder {
 public:
  WaitFinder(const Job& job, const Fates& fates, bool on_devices)
      : job_(job), fates_(fates), on_devices_(on_devices) {}

  std::vector<Wait> of(const Rank& rank) {
    const Fate fate = fates_.of(rank.number());
    if (fate == Fate::finished || fate == Fate::crashed || !rank.current) return {};
    if (const auto failure = fates_.failed_in.find(rank.number()); failure != fates_.failed_in.end()) {
      return {{failure->second, need_of(rank, *failure->second), false, true}};
    }
    std::vector<Wait> waits;
    for (const OpenOperation& open : rank.open) {
      if (open.has(open_flag::kWaiting | open_flag::kInCall)) {
        waits.push_back({&open.operation, need_of(rank, open.operation), is_observed(rank, open)});
      }
    }
    if (const Operation* op = oldest_out_of_sight(rank, waits.empty()))
      waits.push_back({op, need_of(rank, *op)});
    if (on_devices_) add_running(rank, waits);
    std::ranges::sort(waits, {}, [](const Wait& wait) { return wait.operation->id; });
    return waits;
  }

 private:
  static bool is_observed(const Rank& rank, const OpenOperation& open) {
    if (!open.has(open_flag::kWaiting) || open.has(open_flag::kTimed)) return false;
    if (open.operation.has(op_flag::kDetached) || open.wait_thread != open.operation.thread) return false;
    const bool issued_since = !rank.history.empty() && rank.history.back().issued > open.wait_began;
    return !issued_since && (rank.flags & process_flag::kSeveralIssuers) == 0;
  }

  // What a rank has aborted no longer holds it, but it is what the rank died of if it did nothing since.
  [[nodiscard]] bool is_behind_it(const Rank& rank, const Operation& op) const {
    return op.aborted && (fates_.of(rank.number()) != Fate::gave_up || rank.history.back().issued > op.ended);
  }

  // They take the place of what is queued behind them.
  void add_running(const Rank& rank, std::vector<Wait>& waits) {
    std::vector<Wait> running;
    for (const Operation& op : rank.history) {
      if (op.device == DeviceState::running && !is_behind_it(rank, op))
        running.push_back({&op, need_of(rank, op)});
    }
    if (running.empty()) return;
    std::erase_if(waits, [](const Wait& wait) { return wait.operation->device != DeviceState::unknown; });
    waits.insert(waits.end(), running.begin(), running.end());
  }

  // The host runs ahead of a device, so what holds it is the oldest operation that cannot have finished.
  const Operation* oldest_out_of_sight(const Rank& rank, bool futures_too) {
    const Operation* oldest = nullptr;
    for (const OpenOperation& open : rank.open) {
      if (!futures_too || !open.has(open_flag::kUnwatched)) continue;
      const Operation& op = open.operation;
      const bool unfinished =
          !need_of(rank, op)->absent.empty() || (open.has(open_flag::kTracked) && !completed_elsewhere(op));
      if (unfinished && (oldest == nullptr || op.id < oldest->id)) oldest = &op;
    }
    std::set<Channel> matched;
    for (const Operation& op : rank.history | std::views::reverse) {
      if (!op.has(op_flag::kDetached) || op.outcome != Outcome::unknown || matched.contains(channel_of(op)))
        continue;
      if (is_behind_it(rank, op)) continue;
      if ((on_devices_ && op.device == DeviceState::finished) || need_of(rank, op)->absent.empty()) {
        matched.insert(channel_of(op));
      } else if (oldest == nullptr || op.id < oldest->id) {
        oldest = &op;
      }
    }
    return oldest;
  }

  bool completed_elsewhere(const Operation& op) {
    const auto [known, is_new] = completed_.try_emplace({channel_of(op), op.position});
    if (!is_new) return known->second;
    const Group* group = job_.group(op.group);
    return known->second =
               group != nullptr && std::ranges::any_of(*group->members, [&](int member) {
                 const Rank* rank = job_.rank(member);
                 const Operation* theirs =
                     rank != nullptr ? find_operation(*rank, channel_of(op), op.position) : nullptr;
                 return theirs != nullptr && theirs->outcome == Outcome::completed;
               });
  }

  std::shared_ptr<const Need> need_of(const Rank& rank, const Operation& op) {
    const Group* group = job_.group(op.group);
    if (group == nullptr || (op.position == kNoPosition && is_collective(op.kind))) {
      return std::make_shared<Need>(Need{.uncertain = true});
    }
    if (is_point_to_point(op.kind)) return std::make_shared<Need>(need_of_message(rank, op, *group));
    auto& need = collectives_[{op.group, op.position, op.kind, op.peer, job_.peer_of(op) == rank.number(),
                               op.outcome, op.device}];
    if (!need) need = std::make_shared<Need>(need_of_collective(rank, op, *group));
    return need;
  }

  [[nodiscard]] Need need_of_collective(const Rank& rank, const Operation& op, const Group& group) const {
    Need need;
    for (const int member : *group.members) {
      if (op.kind == OpKind::create_group) {
        note_creator(member, group, need);
      } else if (member != rank.number()) {
        note_member(rank, member, {op.group}, op, need);
      }
    }
    const bool from_root = op.kind == OpKind::broadcast || op.kind == OpKind::scatter;
    const bool to_root = op.kind == OpKind::reduce || op.kind == OpKind::gather;
    const auto root = job_.peer_of(op);
    // Waiting is for the root alone, but any member's death can make it fail.
    if (from_root && root && op.outcome != Outcome::failed && std::ranges::count(need.absent, *root) != 0) {
      need.absent = {*root};
    } else {
      need.any_will_do = from_root || (to_root && root != rank.number());
    }
    return need;
  }

  [[nodiscard]] bool died_creating(const Rank& rank, const Group& group) const {
    return fates_.of(rank.number()) == Fate::crashed && !job_.in_hindsight &&
           group_in_the_making(rank) == group.key;
  }

  // Nothing is known of a rank that we never saw, but it cannot have joined a world that is still forming.
  void note_creator(int member, const Group& group, Need& need) const {
    const Rank* rank = job_.rank(member);
    const bool is_everyone = group.communicator
                                 ? member != kUnknownMember && group.communicator->size == job_.size
                                 : group.is_world();
    if (rank == nullptr
            ? is_everyone
            : rank->current && (find_group(*rank, group.key) == nullptr || died_creating(*rank, group))) {
      need.absent.push_back(member);
    } else if (rank == nullptr || !rank->current) {
      need.uncertain = true;
    }
  }

  void note_member(const Rank& waiter, int member, const Channel& channel, const Operation& op,
                   Need& need) const {
    const Rank* rank = job_.rank(member);
    const auto issued = rank != nullptr && rank->current ? issued_on(*rank, channel) : std::nullopt;
    if (!issued || op.position == kNoPosition) {
      need.uncertain = true;
    } else if (*issued <= op.position || came_too_late(*rank, channel, op, waiter)) {
      need.absent.push_back(member);
    } else if ((on_devices_ || job_.in_hindsight) && op.device == DeviceState::running) {
      const Operation* theirs = find_operation(*rank, channel, op.position);
      if (theirs == nullptr || theirs->device != DeviceState::queued) return;
      need.absent.push_back(member);
      need.queued[member] = theirs;
    }
  }

  [[nodiscard]] bool came_too_late(const Rank& rank, const Channel& channel, const Operation& op,
                                   const Rank& waiter) const {
    if (op.outcome != Outcome::failed || fates_.stopped_from_outside) return false;
    const Operation* theirs = find_operation(rank, channel, op.position);
    return theirs != nullptr && theirs->issued > op.ended + clock_error(rank, waiter);
  }

  [[nodiscard]] Need need_of_message(const Rank& rank, const Operation& op, const Group& group) const {
    const auto me = rank_in_group(group, rank.number());
    const auto peer = job_.peer_of(op);
    if (me && op.kind == OpKind::recv && op.peer == kAnyPeer) return need_of_any_sender(rank, op, group, *me);
    if (!me || !peer) return {.uncertain = true};
    const Rank* other = job_.rank(*peer);
    if (op.kind == OpKind::send && other != nullptr && receives_open(*other, op, true) > 0) return {};
    Need need;
    note_member(rank, *peer, {op.group, op.kind == OpKind::send ? Lane::recv : Lane::send, *me, op.tag}, op,
                need);
    // Without counters, a peer that has nothing open for us is still the one that we are waiting for.
    if (need.uncertain && other != nullptr && other->current && other->open.empty()) need.absent = {*peer};
    return need;
  }

  [[nodiscard]] Need need_of_any_sender(const Rank& rank, const Operation& op, const Group& group,
                                        int me) const {
    // With several receives open, there is no telling which of them a message went to.
    if (receives_open(rank, op, false) > 1) return {.uncertain = true};
    Need need{.any_will_do = true};
    for (int index = 0; std::cmp_less(index, group.members->size()); ++index) {
      if (index == me) continue;
      Operation from_them = op;
      from_them.position = issued_on(rank, {op.group, Lane::recv, index, op.tag}).value_or(kNoPosition);
      note_member(rank, (*group.members)[index], {op.group, Lane::send, me, op.tag}, from_them, need);
    }
    if (need.absent.size() + 1 < group.members->size()) need.absent.clear();
    return need;
  }

  static std::ptrdiff_t receives_open(const Rank& rank, const Operation& like, bool from_anyone) {
    return std::ranges::count_if(rank.open, [&](const OpenOperation& open) {
      const Operation& op = open.operation;
      return op.kind == OpKind::recv && op.group == like.group && op.tag == like.tag &&
             (!from_anyone || op.peer == kAnyPeer);
    });
  }

  const Job& job_;
  const Fates& fates_;
  bool on_devices_;
  std::map<std::tuple<GroupKey, std::uint64_t, OpKind, int, bool, Outcome, DeviceState>,
           std::shared_ptr<const Need>>
      collectives_;
  std::map<std::pair<Channel, std::uint64_t>, bool> completed_;
};

// The graph with its edges reversed, for following a change from a rank to those that wait for it.
struct Dependents {
  explicit Dependents(const Waits& waits) {
    for (const auto& [rank, held_by] : waits) {
      for (const Wait& wait : held_by) waiters[wait.need.get()].push_back(rank);
    }
    for (const Need* need : waiters | std::views::keys) {
      for (const int rank : need->absent) needs[rank].push_back(need);
    }
  }

  std::map<const Need*, std::vector<int>> waiters;
  std::map<int, std::vector<const Need*>> needs;
};

Waits waits_of_all(const Job& job, WaitFinder finder) {
  Waits waits;
  for (const auto& [number, rank] : job.ranks) {
    if (auto held_by = finder.of(*rank); !held_by.empty()) waits[number] = std::move(held_by);
  }
  // A rank that arrives after the others have timed out fails too, but it waited for no one.
  std::map<int, Time> given_up_on;
  for (const auto& [waiter, held_by] : waits) {
    if (!held_by[0].failed) continue;
    for (const int absent : held_by[0].need->absent) {
      if (job.rank(absent) == nullptr) continue;
      Time& first = given_up_on.try_emplace(absent, Time::max()).first->second;
      first =
          std::min(first, held_by[0].operation->ended + clock_error(*job.rank(waiter), *job.rank(absent)));
    }
  }
  std::erase_if(waits, [&](const auto& entry) {
    const Wait& wait = entry.second[0];
    const auto given_up = given_up_on.find(entry.first);
    return wait.failed && given_up != given_up_on.end() && wait.operation->issued > given_up->second;
  });
  return waits;
}

}  // namespace

Waits find_waits(const Job& job, const Fates& fates) {
  return waits_of_all(job, {job, fates, false});
}

// A device that is awaited and runs no operation is held by other work, whatever its host waits for.
Waits find_waits_on_devices(const Job& job, const Fates& fates) {
  Waits waits = waits_of_all(job, {job, fates, true});
  std::set<int> awaited;
  const Dependents dependents(waits);
  for (const Need* need : dependents.waiters | std::views::keys) {
    for (const int rank : need->queued | std::views::keys) awaited.insert(rank);
  }
  std::erase_if(waits, [&](const auto& entry) {
    return awaited.contains(entry.first) && std::ranges::none_of(entry.second, [](const Wait& wait) {
             return wait.operation->device == DeviceState::running;
           });
  });
  return waits;
}

std::vector<int> ranks_waiting_for(const Waits& waits, const std::vector<int>& targets) {
  Dependents dependents(waits);
  std::set<int> reached(targets.begin(), targets.end());
  for (std::vector<int> queue = targets; !queue.empty();) {
    const int rank = queue.back();
    queue.pop_back();
    for (const Need* need : dependents.needs[rank]) {
      for (const int waiter : std::exchange(dependents.waiters[need], {})) {
        if (reached.insert(waiter).second) queue.push_back(waiter);
      }
    }
  }
  for (const int target : targets) reached.erase(target);
  return {reached.begin(), reached.end()};
}

// Frees each rank that no remaining rank holds, which may free those that waited for it. What is left is in
// a cycle or waits for one. The counts let each edge be followed once.
std::set<int> stuck_among(const Waits& waits, std::set<int> ranks) {
  Dependents dependents(waits);
  std::map<const Need*, std::size_t> stuck_absent;
  std::map<int, int> holds;
  const auto is_held = [&](const Need* need) {
    return stuck_absent[need] >= (need->any_will_do ? std::max<std::size_t>(need->absent.size(), 1) : 1);
  };
  for (const auto& [need, waiters] : dependents.waiters) {
    stuck_absent[need] = std::ranges::count_if(need->absent, [&](int rank) { return ranks.contains(rank); });
    for (const int waiter : waiters) holds[waiter] += is_held(need) ? 1 : 0;
  }
  std::vector<int> freed;
  std::ranges::copy_if(ranks, std::back_inserter(freed), [&](int rank) { return holds[rank] == 0; });
  while (!freed.empty()) {
    const int rank = freed.back();
    freed.pop_back();
    if (ranks.erase(rank) == 0) continue;
    for (const Need* need : dependents.needs[rank]) {
      const bool held = is_held(need);
      --stuck_absent[need];
      if (!held || is_held(need)) continue;
      for (const int waiter : dependents.waiters[need]) {
        if (--holds[waiter] == 0) freed.push_back(waiter);
      }
    }
  }
  return ranks;
}

const Wait& main_wait(const std::vector<Wait>& waits) {
  const auto found = std::ranges::find_if(waits, [](const Wait& wait) { return !wait.need->absent.empty(); });
  return found != waits.end() ? *found : waits.front();
}

}  // namespace doctor
