#include "analyzer/job.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <span>
#include <utility>

namespace doctor {
namespace {

const Identity& identity_of(const Job& job) {
  return job.ranks.begin()->second->identity;
}

bool may_be_same_attempt(const Job& job, const Rank& rank) {
  const auto attempt = job.attempts.find(rank.monitor);
  return job.size == rank.identity.size &&
         (attempt == job.attempts.end() || attempt->second == rank.identity.attempt);
}

// Where the failure was on a host that has gone, no count rises.
bool is_restart_of(const Job& job, const Job& later) {
  return (job.spans_monitors() && identity_of(job).will_restart) ||
         std::ranges::any_of(later.attempts, [&](const auto& entry) {
           const auto before = job.attempts.find(entry.first);
           return before != job.attempts.end() && entry.second > before->second;
         });
}

// A script may run one job after another on the same port.
bool can_join(const Job& job, const Rank& rank) {
  return !job.ranks.contains(rank.number()) && std::ranges::any_of(job.ranks, [&](const auto& entry) {
    const Rank& other = *entry.second;
    return !other.ended || *other.ended + clock_error(other, rank) > rank.started;
  });
}

void place(std::vector<Job>& jobs, const Rank& rank) {
  const auto latest = std::find_if(jobs.rbegin(), jobs.rend(), [&](const Job& job) {
    return may_be_same_attempt(job, rank) && identity_of(job).rendezvous == rank.identity.rendezvous;
  });
  Job& job = latest != jobs.rend() && can_join(*latest, rank) ? *latest : jobs.emplace_back();
  job.size = rank.identity.size;
  job.ranks[rank.number()] = &rank;
  job.attempts[rank.monitor] = rank.identity.attempt;
}

bool has_got_going(const Rank* rank) {
  return rank->steps > 0 || std::ranges::any_of(rank->history, [](const Operation& op) {
           return op.kind != OpKind::create_group && op.outcome == Outcome::completed;
         });
}

bool may_be_parts_of_one(const Job& first, const Job& job) {
  return identity_of(job).rendezvous == identity_of(first).rendezvous &&
         std::ranges::all_of(job.ranks | std::views::values,
                             [&](const Rank* rank) { return may_be_same_attempt(first, *rank); });
}

// A second process for a rank looks like the start of another job. But if there are just enough processes for
// one, and none gets anywhere, then it is one job that was launched wrongly.
std::optional<Job> as_one_job(std::span<const Job> parts) {
  std::vector<const Rank*> all;
  for (const Job& part : parts) std::ranges::copy(part.ranks | std::views::values, std::back_inserter(all));
  if (parts.size() < 2 || std::ssize(all) != parts[0].size || all[0]->identity.in_hindsight() ||
      std::ranges::any_of(all, has_got_going)) {
    return std::nullopt;
  }
  // Of two, the one that lasts stands for the rank, as it is the one that the others may wait with.
  const auto end_of = [](const Rank* rank) { return rank->ended.value_or(Time::max()); };
  std::ranges::stable_sort(all, std::greater(), end_of);
  Job job{.size = parts[0].size};
  for (const Rank* rank : all) {
    job.attempts[rank->monitor] = rank->identity.attempt;
    const Rank* holder = job.ranks.emplace(rank->number(), rank).first->second;
    if (holder == rank) continue;
    if (end_of(rank) <= holder->started) return std::nullopt;
    job.doubles.push_back(rank);
  }
  if (job.doubles.empty()) return std::nullopt;
  return job;
}

void rejoin_doubles(std::vector<Job>& jobs) {
  for (auto first = jobs.begin(); first != jobs.end();) {
    const auto end = std::find_if(first + 1, jobs.end(),
                                  [&](const Job& job) { return !may_be_parts_of_one(*first, job); });
    std::optional<Job> whole = as_one_job({first, end});
    if (whole) *first = std::move(*whole);
    first = whole ? jobs.erase(first + 1, end) : end;
  }
}

// A process that only has a launcher's variables stands for a rank that has not joined, if it was there
// when the others were. Of several, the newest is the rank: the older ones are what started it.
void fill_gaps(Job& job, const std::vector<const Rank*>& claims) {
  const Identity identity = identity_of(job);
  Time first_start = Time::max();
  Time last_end = Time::min();
  for (const auto& [number, rank] : job.ranks) {
    first_start = std::min(first_start, rank->started);
    last_end = std::max(last_end, rank->ended.value_or(Time::max()));
  }
  for (const Rank* claim : claims | std::views::reverse) {
    const bool left_before = claim->ended && *claim->ended < first_start && claim->exit_code == 0;
    if (may_be_same_attempt(job, *claim) && identity.launch == claim->identity.launch &&
        claim->started < last_end && !left_before && job.ranks.emplace(claim->number(), claim).second) {
      job.attempts[claim->monitor] = claim->identity.attempt;
    }
  }
}

// Where all who are known have their own rank as their place, so will those who are not.
void fill_by_rank(std::vector<int>& members) {
  for (int place = 0; const int member : members) {
    if (member != place++ && member != kUnknownMember) return;
  }
  std::iota(members.begin(), members.end(), 0);
}

void gather_groups(Job& job) {
  std::unordered_map<GroupKey, std::vector<int>> places;
  for (const auto& [number, rank] : job.ranks) {
    job.replayed.insert(rank->device.captured.begin(), rank->device.captured.end());
    for (const Group& group : rank->groups) {
      if (group.communicator && group.communicator->size > job.size) continue;
      job.groups.emplace(group.key, &group);
      if (!group.communicator) continue;
      auto& members = places.try_emplace(group.key, group.communicator->size, kUnknownMember).first->second;
      if (group.communicator->rank < std::ssize(members)) members[group.communicator->rank] = number;
    }
  }
  for (auto& [key, members] : places) {
    if (std::ssize(members) == job.size) fill_by_rank(members);
    auto whole = std::make_shared<Group>(*job.groups[key]);
    whole->members = std::make_shared<const std::vector<int>>(std::move(members));
    job.groups[key] = job.communicators.emplace_back(std::move(whole)).get();
  }
}

}  // namespace

const Rank* Job::rank(int number) const {
  const auto found = ranks.find(number);
  return found != ranks.end() ? found->second : nullptr;
}

const Group* Job::group(GroupKey key) const {
  const auto found = groups.find(key);
  return found != groups.end() ? found->second : nullptr;
}

std::optional<int> Job::peer_of(const Operation& op) const {
  const Group* in = group(op.group);
  if (in == nullptr || op.peer < 0 || std::cmp_greater_equal(op.peer, in->members->size()))
    return std::nullopt;
  const int member = (*in->members)[op.peer];
  return member != kUnknownMember ? std::optional(member) : std::nullopt;
}

std::vector<int> Job::parties_of(int rank, const Operation& op) const {
  const Group* in = group(op.group);
  if (in != nullptr && !is_point_to_point(op.kind)) return *in->members;
  return {rank, peer_of(op).value_or(rank)};
}

std::vector<Job> find_jobs(const Evidence& evidence) {
  std::vector<const Rank*> joined;
  std::vector<const Rank*> claims;
  for (const Rank& rank : evidence.ranks) {
    if (rank.number() < 0 || rank.number() >= rank.identity.size) continue;
    (rank.identity.joined() ? joined : claims).push_back(&rank);
  }
  std::ranges::stable_sort(joined, {}, &Rank::started);
  std::ranges::stable_sort(claims, {}, &Rank::started);

  std::vector<Job> jobs;
  for (const Rank* rank : joined.empty() ? claims : joined) place(jobs, *rank);
  if (!joined.empty()) rejoin_doubles(jobs);
  for (auto job = jobs.begin(); job != jobs.end(); ++job) {
    if (!joined.empty()) fill_gaps(*job, claims);
    gather_groups(*job);
    job->in_hindsight = identity_of(*job).in_hindsight();
    job->restarted =
        std::any_of(job + 1, jobs.end(), [&](const Job& later) { return is_restart_of(*job, later); });
  }
  return jobs;
}

std::optional<std::uint64_t> issued_on(const Rank& rank, const Channel& channel) {
  if ((rank.flags & process_flag::kOperationMissed) != 0) return std::nullopt;
  if (const auto found = rank.issued.find(channel); found != rank.issued.end()) return found->second;
  if ((rank.flags & (process_flag::kCountersFull | process_flag::kCatalogFull)) != 0) return std::nullopt;
  return 0;
}

const Group* find_group(const Rank& rank, GroupKey key) {
  const auto found = std::ranges::find(rank.groups, key, &Group::key);
  return found != rank.groups.end() ? &*found : nullptr;
}

const Operation* find_operation(const Rank& rank, const Channel& channel, std::uint64_t position) {
  const auto matches = [&](const Operation& op) {
    return op.position == position && channel_of(op) == channel;
  };
  for (const OpenOperation& open : rank.open) {
    if (matches(open.operation)) return &open.operation;
  }
  const auto found = std::find_if(rank.history.rbegin(), rank.history.rend(), matches);
  return found != rank.history.rend() ? &*found : nullptr;
}

const Operation* find_operation(const Rank& rank, std::uint64_t id) {
  for (const OpenOperation& open : rank.open) {
    if (open.operation.id == id) return &open.operation;
  }
  const auto found = std::ranges::find(rank.history, id, &Operation::id);
  return found != rank.history.end() ? &*found : nullptr;
}

const StepDigest* find_digest(const Rank& rank, std::uint64_t step) {
  const auto found = std::ranges::lower_bound(rank.digests, step, {}, &StepDigest::step);
  return found != rank.digests.end() && found->step == step ? &*found : nullptr;
}

const Remark* find_remark(const Rank& rank, std::string_view topic) {
  const auto found = std::ranges::find(rank.remarks | std::views::reverse, topic, &Remark::topic);
  return found != rank.remarks.rend() ? &*found : nullptr;
}

std::optional<int> rank_in_group(const Group& group, int rank) {
  const auto found = std::ranges::find(*group.members, rank);
  if (found == group.members->end()) return std::nullopt;
  return static_cast<int>(found - group.members->begin());
}

}  // namespace doctor
