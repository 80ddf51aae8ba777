// Works out which global rank each line is about.
//
// A log numbers a process in up to four ways: [rankN]: is global unless it is torchrun's own tag, [Rank N]
// is the place in some group, srun's label is a task, and a launcher speaks of pids and local ranks. One is
// taken for the global rank only where something shows that it is, or, for [Rank N] in a log that has
// nothing better, where nothing shows that the job has another group.
#pragma once

#include "analyzer/read/log/facts.hpp"

namespace doctor {

class Attribution {
 public:
  // `size` is the job's, if other evidence has given it.
  Attribution(const LogFacts& facts, std::optional<int> size);

  [[nodiscard]] std::optional<int> rank_of(const Event& event) const;
  [[nodiscard]] std::optional<int> rank_of_nccl(const Process& process) const;
  // Whether an event that names no group can be taken to be of the default one.
  [[nodiscard]] bool is_of_default_group(const Event& event) const;
  [[nodiscard]] std::optional<int> size() const { return size_; }

 private:
  [[nodiscard]] std::optional<int> by_prefix(const Event& event) const;
  void find_nccl_ranks();
  void find_tasks();
  void find_other_groups();

  const LogFacts& facts_;
  std::optional<int> size_;
  std::map<Process, int> nccl_ranks_;
  std::map<std::int64_t, std::optional<int>> nccl_ranks_by_pid_;  // empty where two hosts have that pid
  std::set<std::string> files_with_tags_;                         // in which a lone [rankN]: is a local rank
  std::set<std::uint64_t> sequences_elsewhere_;                   // of failures outside the default group
  bool tasks_are_ranks_ = false;
  bool has_other_groups_ = false;
  bool on_one_node_ = false;
};

}  // namespace doctor
