#include "analyzer/read/log/log_waits.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "analyzer/hash.hpp"
#include "analyzer/job.hpp"

namespace doctor {
namespace {

// These are numbered apart from the default group's collectives, so each has a sequence of its own.
constexpr GroupKey kUniqueIdExchange = 2;
constexpr GroupKey kMonitoredBarrier = 3;
constexpr GroupKey kFingerprints = 4;

using Events = std::vector<const Event*>;

const Event* first_on(const Events& events, Topic topic) {
  const auto found = std::ranges::find(events, topic, &Event::topic);
  return found != events.end() ? *found : nullptr;
}

bool has_dump(const Rank& rank) {
  return rank.identity.tracer == "flight_recorder";
}

class WaitBuilder {
 public:
  WaitBuilder(const Attribution& attribution, UntracedJob& job) : attribution_(attribution), job_(job) {
    for (const auto& [number, rank] : job.ranks) {
      for (const OpenOperation& open : rank.open)
        dumped_.try_emplace({open.operation.group, open.operation.position}, open.operation);
      for (const Group& group : rank.groups) {
        if (!dumped_groups_.insert(group.key).second) continue;
        for (const int member : *group.members) groups_of_members_[{group.name, member}] = group.key;
      }
    }
  }

  void add_rank(int number, const Events& events) {
    Rank& rank = job_.rank(number);
    if (first_on(events, Topic::group_status) != nullptr)
      rank.remarks.push_back({.topic = "told_of_a_timeout"});
    if (has_dump(rank)) return confirm_dump(rank, events);
    add_works(rank, events);
    for (const Event* event : events) {
      if (event->topic != Topic::group_status || event->group != "0") continue;
      rank.issued[{kDefaultGroup}] = *event->enqueued;
      if (event->sequence != 0 && rank.open.empty())
        wait_in(rank, *event, kDefaultGroup, event->sequence - 1);
    }
    if (!rank.open.empty()) return;
    for (const Topic topic : {Topic::fingerprint, Topic::unique_id, Topic::barrier_check, Topic::failure}) {
      if (const Event* event = first_on(events, topic)) return add_unnumbered(rank, *event);
    }
  }

  // Any rank that timed out reports on all the members of its group.
  void add_desync_report(const Event& event) {
    if (!attribution_.is_of_default_group(event)) return;
    for (const int number : event.others) {
      Rank& rank = job_.rank(number);
      if (has_dump(rank) || !rank.open.empty() || rank.issued.contains({kDefaultGroup})) continue;
      rank.logged.push_back(event.line);
      rank.issued[{kDefaultGroup}] = event.sequence;
      if (event.topic == Topic::desync_inside && event.sequence > 0)
        wait_in(rank, event, kDefaultGroup, event.sequence - 1);
    }
  }

  void finish() {
    for (const auto& [number, key] : absent_) {
      Rank& rank = job_.rank(number);
      if (rank.open.empty()) rank.issued.try_emplace({key}, 0);
    }
    for (auto& [key, group] : named_) {
      std::vector<int> members(std::max<std::size_t>(group.size, group.members.rbegin()->first + 2),
                               kUnknownMember);
      if (group.size > static_cast<std::uint64_t>(group.members.rbegin()->first)) members.resize(group.size);
      for (const auto& [place, rank] : group.members) members[place] = rank;
      job_.rank(group.members.begin()->second)
          .groups.push_back({.key = key,
                             .name = group.name,
                             .description = group.description,
                             .members = std::make_shared<const std::vector<int>>(std::move(members))});
    }
  }

 private:
  struct Named {
    std::string name;
    std::string description;
    std::uint64_t size = 0;
    std::map<int, int> members;  // by place
  };

  // Gloo's dump may not say that its last operation failed, and has no sends or receives in PyTorch 2.14.
  static void confirm_dump(Rank& rank, const Events& events) {
    const Event* failure = first_on(events, Topic::failure);
    if (failure == nullptr) return;
    const OpKind kind = failure->operation.kind;
    if (!rank.open.empty() && !is_point_to_point(kind) && kind != OpKind::create_group &&
        kind != OpKind::monitored_barrier) {
      if (rank.open.back().has(open_flag::kUnwatched))
        rank.open.back().flags = open_flag::kWaiting | open_flag::kTimed;
    } else if (std::ranges::all_of(
                   rank.open, [](const OpenOperation& open) { return open.has(open_flag::kUnwatched); })) {
      add_wait(rank, failure->operation);
    }
  }

  // The watchdog's own line names no group. The one that follows it does, by the same number.
  void add_works(Rank& rank, const Events& events) {
    constexpr std::size_t kMostWorks = 16;
    Events works;
    for (const Topic topic : {Topic::work, Topic::work_status}) {
      for (const Event* event : events) {
        const bool is_new =
            event->topic == topic && works.size() < kMostWorks &&
            std::ranges::none_of(works, [&](const Event* work) { return same_work(*work, *event); });
        if (is_new) works.push_back(event);
      }
    }
    for (const Event* work : works) {
      Event whole = *work;
      for (const Event* other : events) {
        if ((other->topic != Topic::work && other->topic != Topic::work_status) || !same_work(*work, *other))
          continue;
        if (!whole.group)
          std::tie(whole.group, whole.description) = std::tie(other->group, other->description);
        if (!whole.enqueued) whole.enqueued = other->enqueued;
        if (!whole.operation.stack) whole.operation.stack = other->operation.stack;
      }
      add_work(rank, whole);
    }
  }

  static bool same_work(const Event& a, const Event& b) {
    return a.sequence == b.sequence && a.group_rank == b.group_rank &&
           (!a.group || !b.group || a.group == b.group);
  }

  void add_work(Rank& rank, const Event& work) {
    rank.timed_out_after = std::max(rank.timed_out_after, work.waited);
    // Messages have numbers of their own, and a coalesced operation may be a batch of them.
    const bool numbered = is_collective(work.operation.kind) &&
                          (work.operation.kind != OpKind::unknown || work.topic != Topic::work);
    const GroupKey key = numbered ? group_of(rank, work) : kUnknownGroup;
    if (key == kUnknownGroup) return wait_in(rank, work, key, kNoPosition);
    // The watchdog goes on to the operations that were queued behind the first.
    if (std::ranges::any_of(rank.open,
                            [&](const OpenOperation& open) { return open.operation.group == key; }))
      return;
    rank.issued[{key}] = std::max(work.sequence, work.enqueued.value_or(0));
    wait_in(rank, work, key, work.sequence - 1);
  }

  GroupKey group_of(Rank& rank, const Event& work) {
    if (attribution_.is_of_default_group(work)) {
      if (work.group && !job_.size_known && work.group_size >= static_cast<std::uint64_t>(job_.size) &&
          work.group_size <= kMaxRanks) {
        job_.size = static_cast<int>(work.group_size);
        job_.size_known = true;
      }
      return kDefaultGroup;
    }
    if (work.group.value_or("").empty() || !work.group_rank) return kUnknownGroup;
    if (const auto dumped = groups_of_members_.find({*work.group, rank.number()});
        dumped != groups_of_members_.end())
      return dumped->second;
    const GroupKey key = hash_of(*work.group, "logged");
    Named& group = named_.try_emplace(key, Named{*work.group, work.description}).first->second;
    if (work.group_size > 1 && std::cmp_less_equal(work.group_size, job_.size)) group.size = work.group_size;
    return group.members.try_emplace(*work.group_rank, rank.number()).first->second == rank.number()
               ? key
               : kUnknownGroup;
  }

  void add_unnumbered(Rank& rank, const Event& event) {
    if (event.topic == Topic::failure || !attribution_.is_of_default_group(event))
      return wait_in(rank, event, kUnknownGroup, kNoPosition);
    const GroupKey key = event.topic == Topic::fingerprint ? kFingerprints
                         : event.topic == Topic::unique_id ? kUniqueIdExchange
                                                           : kMonitoredBarrier;
    if (std::ranges::count(job_.aliases, key) == 0) job_.aliases.push_back(key);
    // The fingerprints that were compared met each other, whatever their ranks' own counts.
    if (key == kFingerprints && !fingerprint_) fingerprint_ = event.sequence - 1;
    const std::uint64_t position = key == kFingerprints ? *fingerprint_ : 0;
    rank.issued[{key}] = position + 1;
    wait_in(rank, event, key, position);
    if (key == kUniqueIdExchange) absent_.emplace(0, key);
    for (const int other : event.others) absent_.emplace(other, key);
  }

  void wait_in(Rank& rank, const Event& event, GroupKey key, std::uint64_t position) const {
    Operation op = event.operation;
    op.id = rank.history.size() + 1;
    op.group = key;
    op.position = position;
    // A log gives no dtype, and shows a barrier as the all_reduce that it is made of.
    if (const auto dumped = dumped_.find({key, position}); key != kUnknownGroup && dumped != dumped_.end()) {
      const Operation& theirs = dumped->second;
      if (theirs.kind == OpKind::barrier && op.kind == OpKind::all_reduce && op.count <= 1)
        op.kind = OpKind::barrier;
      if (op.kind == theirs.kind && (op.item_size == 0 || theirs.item_size == 0)) op.count = theirs.count;
      if (op.kind == theirs.kind)
        std::tie(op.dtype, op.item_size, op.reduction) =
            std::tie(theirs.dtype, theirs.item_size, theirs.reduction);
    }
    add_wait(rank, op);
    // What is in the history is compared with the other members'. A bare count has nothing to compare.
    const bool described = event.topic == Topic::work || event.topic == Topic::fingerprint;
    if (described && key != kUnknownGroup) rank.history.push_back(op);
  }

  const Attribution& attribution_;
  UntracedJob& job_;
  std::map<std::pair<GroupKey, std::uint64_t>, Operation> dumped_;
  std::set<GroupKey> dumped_groups_;
  std::map<std::pair<std::string, int>, GroupKey> groups_of_members_;
  std::map<GroupKey, Named> named_;
  std::set<std::pair<int, GroupKey>> absent_;
  std::optional<std::uint64_t> fingerprint_;
};

}  // namespace

void add_logged_waits(const LogFacts& facts, const Attribution& attribution, const EventsByRank& events,
                      UntracedJob& job) {
  WaitBuilder builder(attribution, job);
  for (const auto& [rank, its_events] : events) builder.add_rank(rank, its_events);
  for (const Event& event : facts.events) {
    if (event.topic == Topic::desync_inside || event.topic == Topic::desync_behind)
      builder.add_desync_report(event);
  }
  builder.finish();
}

}  // namespace doctor
