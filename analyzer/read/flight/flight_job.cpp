#include "analyzer/read/flight/flight_job.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "analyzer/hash.hpp"
#include "analyzer/job.hpp"

namespace doctor {
namespace {

using Dumps = std::map<int, FlightDump>;

// What all the dumps together say of a group.
struct Shared {
  Group group;
  std::vector<int> seen_on;
  bool has_messages = false;
  bool messages_take_positions = false;
};

class Groups {
 public:
  explicit Groups(const Dumps& dumps) {
    for (const auto& [rank, dump] : dumps) {
      for (const auto& [name, own] : dump.groups) {
        if (name.empty()) continue;
        Shared& shared = by_key_[key_of(name, own)];
        if (shared.seen_on.empty())
          shared.group = {
              .key = key_of(name, own), .name = name, .description = own.description, .members = own.members};
        shared.seen_on.push_back(rank);
        shared.has_messages = shared.has_messages || own.has_messages;
        shared.messages_take_positions = shared.messages_take_positions || own.messages_take_positions;
      }
    }
    // Gloo lists no members in PyTorch 2.14. Those that have used the group may not be all.
    for (Shared& shared : by_key_ | std::views::values) {
      if (shared.group.members) continue;
      std::vector<int> members = shared.seen_on;
      members.push_back(kUnknownMember);
      shared.group.members = std::make_shared<const std::vector<int>>(std::move(members));
    }
  }

  // The parts of a group that was split share its name.
  static GroupKey key_of(const std::string& name, const FlightGroup& own) {
    if (name == "0" || own.description == "default_pg") return kDefaultGroup;
    return own.members ? hash_of(name, own.members->front(), own.members->back(), own.members->size())
                       : hash_of(name);
  }
  [[nodiscard]] const Shared& at(GroupKey key) const { return by_key_.at(key); }

 private:
  std::map<GroupKey, Shared> by_key_;
};

// The counters are by local id, and only an entry links one to a name. But ids and numeric names both rise
// in the order of creation, so they pair up if they are as many and no entry says otherwise.
void link_counters(FlightDump& dump) {
  std::vector<std::pair<std::string_view, FlightGroup*>> groups;
  for (auto& [name, group] : dump.groups) {
    if (Groups::key_of(name, group) == kDefaultGroup && !group.local_id) group.local_id = 0;
    groups.emplace_back(name, &group);
  }
  constexpr std::size_t kLongestCounter = 9;
  std::ranges::sort(groups, {}, [](const auto& group) { return std::pair(group.first.size(), group.first); });
  if (groups.size() != dump.counters.size()) return;
  auto counter = dump.counters.begin();
  for (const auto& [name, group] : groups) {
    const std::int64_t id = (counter++)->first;
    if (name.empty() || name.size() > kLongestCounter ||
        name.find_first_not_of("0123456789") != std::string_view::npos || group->local_id.value_or(id) != id)
      return;
  }
  counter = dump.counters.begin();
  for (FlightGroup* group : groups | std::views::values) group->local_id = (counter++)->first;
}

bool is_whole(const FlightDump& dump) {
  return dump.whole_from == 0 && !dump.operations.empty() &&
         dump.operations.front().outcome == Outcome::completed;
}

// A message overwrites the counter with a number of its own, and Gloo's counts both kinds together.
std::optional<std::uint64_t> issued_in(const FlightDump& dump, const FlightGroup& own, const Shared& shared,
                                       bool gloo) {
  if (shared.messages_take_positions) return std::nullopt;
  if (own.issued) return own.issued;
  if (is_whole(dump) && gloo) return 0;
  const auto counters = own.local_id ? dump.counters.find(*own.local_id) : dump.counters.end();
  if (gloo || shared.has_messages || counters == dump.counters.end()) return std::nullopt;
  return std::max<std::int64_t>(counters->second.enqueued, 0);
}

// What is not done, and was not passed by a later operation, is in line: the first runs, and holds the rest.
// A message's number is not its peer's, so the pending ones are counted from the first.
void open_pending(const FlightDump& dump, Rank& rank) {
  std::size_t head = rank.history.size();
  while (head > 0 && rank.history[head - 1].outcome != Outcome::completed &&
         rank.history[head - 1].id >= dump.whole_from)
    --head;
  const std::uint32_t batch = head < rank.history.size() ? rank.history[head].batch : 0;
  for (std::size_t i = 0; i < rank.history.size(); ++i) {
    Operation& op = rank.history[i];
    if (op.outcome == Outcome::completed) continue;
    const bool may_have_finished = !dump.tells_completion && op.outcome == Outcome::failed;
    op.outcome = Outcome::unknown;
    if (is_point_to_point(op.kind) && op.group != kUnknownGroup) op.position = rank.issued[channel_of(op)]++;
    const bool holds = dump.gloo || i <= head || (batch != 0 && op.batch == batch);
    if (i >= head && !dump.gloo) op.device = holds ? DeviceState::running : DeviceState::queued;
    if (may_have_finished) {
      rank.open.push_back({op, open_flag::kUnwatched});
    } else if (holds) {
      add_wait(rank, op);
    } else {
      rank.open.push_back({op});
    }
  }
}

void add_rank(FlightDump& dump, const Groups& groups, bool gloo, Rank& rank) {
  rank.identity.tracer = "flight_recorder";
  if (!dump.tells_completion) rank.remarks.push_back({.topic = "completion_unrecorded"});
  link_counters(dump);
  std::unordered_map<GroupKey, const Shared*> by_name;
  for (const auto& [name, own] : dump.groups) {
    if (name.empty()) continue;
    const Shared& shared = groups.at(Groups::key_of(name, own));
    by_name[key_of_name(name)] = &shared;
    if (shared.group.key != kDefaultGroup) rank.groups.push_back(shared.group);
    if (const auto issued = issued_in(dump, own, shared, gloo)) rank.issued[{shared.group.key}] = *issued;
  }
  rank.history = std::move(dump.operations);
  rank.whole_from = dump.whole_from;
  for (Operation& op : rank.history) {
    const auto found = by_name.find(op.group);
    op.group = found != by_name.end() ? found->second->group.key : kUnknownGroup;
    if (found == by_name.end() || found->second->messages_take_positions) op.position = kNoPosition;
    if (op.stack) rank.traits |= op.stack->traits;
    rank.last_progress = std::max(rank.last_progress, op.issued);
  }
  rank.observed = rank.last_progress;
  open_pending(dump, rank);
}

// A peer that has no counterpart pending has not issued it.
void count_counterparts(const Groups& groups, UntracedJob& job) {
  for (const auto& [number, rank] : job.ranks) {
    for (const OpenOperation& open : rank.open) {
      const Operation& op = open.operation;
      if (!is_point_to_point(op.kind) || op.group == kUnknownGroup || op.peer < 0) continue;
      const Group& group = groups.at(op.group).group;
      const bool everyone = op.group == kDefaultGroup;
      if (!everyone && (group.members->back() == kUnknownMember || op.peer >= std::ssize(*group.members)))
        continue;
      const auto peer = job.ranks.find(everyone ? op.peer : (*group.members)[op.peer]);
      const auto place = everyone ? number : rank_in_group(group, number);
      if (peer != job.ranks.end() && place)
        peer->second.issued.try_emplace({op.group, op.kind == OpKind::send ? Lane::recv : Lane::send, *place},
                                        0);
    }
  }
}

// Up to PyTorch 2.14, Gloo lists one group without a name. It is the default one if no other is used.
bool lists_everyone_namelessly(const FlightDump& dump, int size) {
  const auto nameless = dump.groups.find("");
  return dump.groups.size() == 2 && dump.groups.contains("0") && nameless != dump.groups.end() &&
         nameless->second.members && std::ssize(*nameless->second.members) == size;
}

}  // namespace

void add_flight_dumps(Dumps dumps, UntracedJob& job) {
  if (dumps.empty()) return;
  const Groups groups(dumps);
  const bool gloo = std::ranges::any_of(dumps | std::views::values, &FlightDump::gloo);
  std::set<const std::vector<int>*> lists;
  for (auto& [number, dump] : dumps) {
    for (const auto& [name, group] : dump.groups) {
      if (!group.members) continue;
      if (lists.insert(group.members.get()).second)
        job.size = std::max(job.size, std::ranges::max(*group.members) + 1);
      job.size_known = job.size_known || Groups::key_of(name, group) == kDefaultGroup;
    }
    add_rank(dump, groups, gloo, job.rank(number));
  }
  job.size_known =
      job.size_known || std::ranges::all_of(dumps | std::views::values, [&](const FlightDump& dump) {
        return lists_everyone_namelessly(dump, job.size);
      });
  count_counterparts(groups, job);
}

}  // namespace doctor
