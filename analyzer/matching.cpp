#include "analyzer/matching.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <span>
#include <utility>

#include "analyzer/compatibility.hpp"
#include "analyzer/threads.hpp"

namespace doctor {
namespace {

// One rank's operations on one channel, by position.
using Sequence = std::vector<const Operation*>;
using Sequences = std::map<Channel, Sequence>;

Sequences sequences_of(const Rank& rank) {
  Sequences sequences;
  if ((rank.flags & process_flag::kOperationMissed) != 0) return sequences;
  const auto add = [&](const Operation& op) {
    if (op.position != kNoPosition) sequences[channel_of(op)].push_back(&op);
  };
  for (const OpenOperation& open : rank.open) {
    // A log may show that a rank is in an operation, and not which.
    if (rank.identity.in_hindsight()) break;
    if (rank.history.empty() || open.operation.id < rank.history.front().id) add(open.operation);
  }
  for (const Operation& op : rank.history) {
    // A call that threw took no position. But if it was the rank's last, it is what the rank meant to do.
    if (op.outcome != Outcome::raised || (rank.exception && op.ended >= rank.last_progress)) add(op);
  }
  for (Sequence& sequence : sequences | std::views::values) {
    if (!std::ranges::is_sorted(sequence, {}, &Operation::position)) {
      std::ranges::stable_sort(sequence, {}, &Operation::position);
    }
  }
  return sequences;
}

struct Cursor {
  const Rank* rank;
  std::size_t member;
  std::span<const Operation* const> rest;
};

// A large job's histories are far from the cache, and a scan jumps from one to the next at each operation.
void prefetch_ahead(const Cursor& cursor) {
  constexpr std::size_t kAhead = 3;
  if (cursor.rest.size() <= kAhead) return;
  __builtin_prefetch(&cursor.rest[kAhead]->position);
  __builtin_prefetch(&cursor.rest[kAhead]->kind);
}

// Moves every cursor past the lowest position that any has, and returns what was there.
void take_next(std::vector<Cursor>& cursors, std::vector<Suspect>& parties,
               std::vector<std::size_t>& members) {
  std::uint64_t position = kNoPosition;
  for (const Cursor& cursor : cursors) {
    if (!cursor.rest.empty()) position = std::min(position, cursor.rest.front()->position);
  }
  parties.clear();
  members.clear();
  for (Cursor& cursor : cursors) {
    if (cursor.rest.empty() || cursor.rest.front()->position != position) continue;
    parties.push_back({cursor.rank, cursor.rest.front()});
    members.push_back(cursor.member);
    cursor.rest = cursor.rest.subspan(1);
    prefetch_ahead(cursor);
  }
}

void compare_pairs(const std::vector<std::size_t>& known, const std::vector<std::size_t>& members,
                   Conflict& conflict) {
  for (const std::size_t sender : known) {
    for (const std::size_t receiver : known) {
      if (bytes_sent(*conflict.parties[sender].operation, members[receiver]) !=
          bytes_expected(*conflict.parties[receiver].operation, members[sender])) {
        conflict.pairs.emplace_back(sender, receiver);
      }
    }
  }
}

bool plainly_agree(const std::vector<Suspect>& parties, std::size_t size) {
  const Operation& first = *parties[0].operation;
  const auto terms = terms_of(first, size);
  return std::ranges::all_of(parties, [&](const Suspect& party) {
    const Operation& op = *party.operation;
    return !op.has(op_flag::kUneven) && op.bytes() == first.bytes() && terms_of(op, size) == terms;
  });
}

std::optional<Conflict> compare_collective(const Group& group, const std::vector<Suspect>& parties,
                                           const std::vector<std::size_t>& members) {
  const std::size_t size = group.members->size();
  if (plainly_agree(parties, size)) return std::nullopt;
  Conflict conflict{.group = &group, .position = parties[0].operation->position, .parties = parties};
  // NCCL's plugin is not told the reduction, so some ranks may have recorded one that others have not.
  const bool reductions_known = std::ranges::none_of(
      parties, [](const Suspect& party) { return party.operation->reduction == Reduction::none; });
  std::map<Terms, std::vector<std::size_t>> camps;
  for (std::size_t i = 0; i < parties.size(); ++i) {
    const auto terms = terms_of(*parties[i].operation, size);
    if (terms) camps[reductions_known ? *terms : Terms{terms->kind, terms->root, terms->bytes}].push_back(i);
  }
  if (camps.size() == 1 && camps.begin()->first.kind == OpKind::all_to_all) {
    compare_pairs(camps.begin()->second, members, conflict);
  }
  if (camps.size() < 2) return conflict.pairs.empty() ? std::nullopt : std::optional(conflict);

  conflict.completes = std::ranges::all_of(camps | std::views::keys, [&](const Terms& terms) {
    return terms.on_the_wire() == camps.begin()->first.on_the_wire();
  });
  for (auto& camp : camps | std::views::values) conflict.camps.push_back(std::move(camp));
  std::ranges::stable_sort(conflict.camps, std::greater{}, &std::vector<std::size_t>::size);
  return conflict;
}

std::optional<Conflict> compare_message(const Group& group, const std::vector<Suspect>& parties,
                                        const std::vector<std::size_t>& /*members*/) {
  if (message_fits(*parties[0].operation, *parties[1].operation)) return std::nullopt;
  return Conflict{
      .group = &group, .position = parties[0].operation->position, .parties = parties, .camps = {{0}, {1}}};
}

// A device may not say when it has finished, but a rank that has taken two more steps has got past.
bool got_past(const Suspect& party) {
  const Operation& op = *party.operation;
  if (op.outcome == Outcome::completed || op.device == DeviceState::finished) return true;
  if (op.aborted && party.rank->history.back().issued > op.ended) return true;
  return op.outcome == Outcome::unknown && (party.rank->steps >= op.step + 2 || party.rank->exit_code == 0);
}

template <typename Compare>
void scan(const Group& group, std::vector<Cursor> cursors, Compare compare,
          std::vector<Conflict>& conflicts) {
  std::vector<Suspect> parties;
  std::vector<std::size_t> members;
  bool passed_one = false;
  while (take_next(cursors, parties, members), !parties.empty()) {
    auto conflict = parties.size() > 1 ? compare(group, parties, members) : std::nullopt;
    if (!conflict) continue;
    conflict->completes = conflict->completes || std::ranges::all_of(parties, got_past);
    const bool blocks = !conflict->completes;
    if (blocks || !std::exchange(passed_one, true)) conflicts.push_back(std::move(*conflict));
    if (blocks) return;
  }
}

class Matcher {
 public:
  explicit Matcher(const Job& job) : job_(job) {
    std::vector<std::pair<const Rank*, Sequences*>> places;
    for (const auto& [number, rank] : job.ranks) places.emplace_back(rank, &sequences_[number]);
    for_each_index(places.size(), threads_for(places.size()),
                   [&](std::size_t i) { *places[i].second = sequences_of(*places[i].first); });
  }

  void match_collectives(GroupKey key, std::vector<Conflict>& conflicts) const {
    const Group& group = *job_.group(key);
    std::vector<Cursor> cursors;
    for (std::size_t i = 0; i < group.members->size(); ++i)
      add_cursor(cursors, (*group.members)[i], i, {key});
    scan(group, std::move(cursors), compare_collective, conflicts);
  }

  void match_messages(int sender, std::vector<Conflict>& conflicts) const {
    for (const auto& [channel, sends] : sequences_.at(sender)) {
      const auto receiver = channel.lane == Lane::send ? job_.peer_of(*sends.front()) : std::nullopt;
      if (!receiver || job_.rank(*receiver) == nullptr) continue;
      const Group& group = *job_.group(channel.group);
      // Receives from anyone take messages out of turn.
      if (issued_on(*job_.rank(*receiver), {channel.group, Lane::recv, kAnyPeer, channel.tag}) != 0) continue;
      std::vector<Cursor> cursors{{job_.rank(sender), 0, sends}};
      add_cursor(
          cursors, *receiver, 1,
          {channel.group, Lane::recv, rank_in_group(group, sender).value_or(kUnknownPeer), channel.tag});
      scan(group, std::move(cursors), compare_message, conflicts);
    }
  }

 private:
  void add_cursor(std::vector<Cursor>& cursors, int rank, std::size_t member, const Channel& channel) const {
    const auto of_rank = sequences_.find(rank);
    if (of_rank == sequences_.end()) return;
    const auto found = of_rank->second.find(channel);
    if (found != of_rank->second.end()) cursors.push_back({job_.rank(rank), member, found->second});
  }

  const Job& job_;
  std::map<int, Sequences> sequences_;
};

}  // namespace

std::vector<Conflict> find_conflicts(const Job& job) {
  const Matcher matcher(job);
  std::vector<GroupKey> groups;
  std::ranges::copy(job.groups | std::views::keys, std::back_inserter(groups));
  std::vector<int> senders;
  std::ranges::copy(job.ranks | std::views::keys, std::back_inserter(senders));
  std::vector<std::vector<Conflict>> found(groups.size() + senders.size());
  for_each_index(found.size(), threads_for(senders.size()), [&](std::size_t i) {
    if (i < groups.size()) return matcher.match_collectives(groups[i], found[i]);
    matcher.match_messages(senders[i - groups.size()], found[i]);
  });
  std::vector<Conflict> conflicts;
  std::ranges::move(found | std::views::join, std::back_inserter(conflicts));
  return conflicts;
}

}  // namespace doctor
