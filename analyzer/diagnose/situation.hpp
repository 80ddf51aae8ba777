// What every diagnosis is given, and the parts of a finding that they fill in alike.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzer/finding.hpp"
#include "analyzer/waits.hpp"

namespace doctor {

struct Situation {
  Situation(const Job& of_job, const RunFacts& of_run)
      : job(of_job), run(of_run), fates(find_fates(of_job, of_run)), waits(find_waits(of_job, fates)) {}

  const Job& job;
  const RunFacts& run;
  Fates fates;
  Waits waits;

  // The same, with the waits that devices report. It must never support a proof.
  [[nodiscard]] Situation on_devices() const;
  // The shortest time that any of these ranks has gone without progress.
  [[nodiscard]] Duration quiet(const std::vector<int>& ranks) const;
  // Whether a second look has confirmed that the rank is just as we see it.
  [[nodiscard]] bool settled(int rank) const;
  // Whether an operation failed under one of these ranks.
  [[nodiscard]] bool died_waiting(const std::vector<int>& ranks) const;
  // Whether an operation may have failed for a death that does not show: not yet, or not on this host.
  [[nodiscard]] bool death_may_be_unseen() const;
  [[nodiscard]] bool anyone_blocked(const std::vector<int>& ranks) const;
};

// Adds the rank to the side that is doing the same thing at the same place, or starts a new one.
void add_side(std::vector<Side>& sides, int rank, std::string doing, std::optional<Frame> location,
              std::optional<Frame> caller = {});
// Adds each rank with the operation that holds it, and whom that operation lacks.
void add_waiting_sides(const Situation& situation, const std::vector<int>& ranks, Finding& finding);

// Names these ranks, which are sorted, as having diverged at the finding's step. Those that it named wait.
// With none, it names nobody.
void blame_instead(std::vector<int> ranks, Finding& finding);

// Grades a stall by its length and by what became of `finding.waiting_ranks`. Returns false if it is
// too short to mention.
bool grade_stall(const Situation& situation, Finding& finding);

std::optional<Frame> location_of(const std::shared_ptr<const Stack>& stack);
std::optional<Frame> caller_of(const std::shared_ptr<const Stack>& stack);
// A command that shows what a live rank is doing, or nothing.
std::string stack_command(const Situation& situation, const Rank* rank);

}  // namespace doctor
