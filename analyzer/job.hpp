#pragma once

#include <map>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "analyzer/model.hpp"

namespace doctor {

// The ranks of one attempt at one job. It points into the evidence.
struct Job {
  int size = 0;
  std::map<int, const Rank*> ranks;
  std::vector<const Rank*> doubles;  // processes that were given a rank that another has too
  std::unordered_map<GroupKey, const Group*> groups;
  std::vector<std::shared_ptr<const Group>> communicators;  // those of `groups` that had to be put together
  // Groups that a CUDA graph uses. Replays are unseen, and one member may replay what another issues.
  std::set<GroupKey> replayed;
  // By monitor. torchrun counts a restart only on the host whose rank failed, so they may differ.
  std::map<int, int> attempts;
  bool restarted = false;  // its launcher went on to another attempt
  bool in_hindsight = false;

  [[nodiscard]] bool spans_monitors() const { return attempts.size() > 1; }
  // Null if no process was seen for this rank.
  [[nodiscard]] const Rank* rank(int number) const;
  [[nodiscard]] const Group* group(GroupKey key) const;
  // The global rank that a send, a receive or a rooted collective names.
  [[nodiscard]] std::optional<int> peer_of(const Operation& op) const;
  // The ranks that take part in an operation of `rank`'s, as far as they are known.
  [[nodiscard]] std::vector<int> parties_of(int rank, const Operation& op) const;
};

// Partitions the processes by rendezvous and attempt, oldest job first.
std::vector<Job> find_jobs(const Evidence& evidence);

// How far apart two ranks' times must be for their order to be known.
inline Duration clock_error(const Rank& a, const Rank& b) {
  return std::chrono::milliseconds(a.monitor == b.monitor ? 0 : 500);
}

// Empty if the evidence cannot tell.
std::optional<std::uint64_t> issued_on(const Rank& rank, const Channel& channel);
const Group* find_group(const Rank& rank, GroupKey key);
const Operation* find_operation(const Rank& rank, const Channel& channel, std::uint64_t position);
const Operation* find_operation(const Rank& rank, std::uint64_t id);
const StepDigest* find_digest(const Rank& rank, std::uint64_t step);
// The latest on that topic.
const Remark* find_remark(const Rank& rank, std::string_view topic);
std::optional<int> rank_in_group(const Group& group, int rank);

}  // namespace doctor
