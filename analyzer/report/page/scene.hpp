// One job as a finding sees it: each rank's role, what holds it, and where in its history it went wrong.
// The views draw this and judge nothing themselves.
#pragma once

#include "analyzer/diagnose/situation.hpp"

namespace doctor::page {

// In the order in which views list them.
enum class Role : std::uint8_t { culprit, waiting, other, unseen };

std::string_view name_of(Role role);

// As finely as the finding dates it. At most one is set.
struct Divergence {
  const Operation* operation = nullptr;
  std::optional<std::uint64_t> step;
  bool at_end = false;  // it did nothing wrong before it stopped
};

class Scene {
 public:
  // `index` is the job's among find_jobs().
  Scene(const Job& of_job, int index, const RunFacts& run, const Report& report);

  const Job& job;
  const Finding* finding;  // the job's first that is not resolved, or null

  [[nodiscard]] Role role_of(int rank) const;
  // Empty unless something halts the job, or the report cannot tell: a healthy job's waits are passing.
  [[nodiscard]] const Waits& waits() const { return waits_; }
  [[nodiscard]] const Wait* wait_of(int rank) const;
  // What the rank issued at the position where the ranks parted, if the finding has one.
  [[nodiscard]] const Operation* parted_at(const Rank& rank) const;
  [[nodiscard]] Divergence divergence_of(const Rank& rank) const;
  // "waiting", "killed by SIGKILL" and so on. Empty if the evidence does not say.
  [[nodiscard]] std::string state_of(int rank) const;

 private:
  std::vector<Role> roles_;
  Waits waits_;
  const Operation* parting_ = nullptr;
};

// Its history, and what is open but not in the history, oldest first.
std::vector<const Operation*> operations_of(const Rank& rank);

// Equal for groups that play the same part for different ranks, as the rows of a mesh do.
std::uint64_t likeness_of(const Group* group);
// Equal for operations that differ only in what varies by rank in a healthy job: peers and uneven sizes.
std::uint64_t likeness_of(const Job& job, const Operation& op);

// "train.py:26 in forward".
std::string name_frame(const Frame& frame);
// "collective 31", "message 4", or nothing.
std::string name_position(const Operation& op);

}  // namespace doctor::page
