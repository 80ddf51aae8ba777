// Every rank is waiting, and the evidence does not say at which position of which group, as with Gloo's
// errors. Their tracebacks may still show that they are in different collectives.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/hindsight.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

bool all_in_one_collective(const Waits& waits) {
  return waits.size() > 1 &&
         std::ranges::all_of(waits | std::views::values, [&](const std::vector<Wait>& own) {
           const Operation& first = *waits.begin()->second[0].operation;
           const Operation& op = *own[0].operation;
           return op.position != kNoPosition && op.position == first.position && op.group == first.group;
         });
}

}  // namespace

std::vector<Finding> diagnose_unplaced_waits(const Situation& situation) {
  const bool ended_well = find_line(situation.run.logged, Symptom::clean_exit) != nullptr;
  const bool timed_out = find_line(situation, Symptom::timeout) != nullptr;
  const bool failed = timed_out || find_line(situation, Symptom::lost_peer) != nullptr;
  if (situation.waits.empty() && (!failed || ended_well)) return {};
  Finding finding = cannot_tell(situation, FindingKind::missing_rank,
                                "The evidence does not show which rank held the job up.",
                                "Ranks were left waiting, but nothing shows that they were all in the same "
                                "collective of the same group, or who was not.");
  if (all_in_one_collective(situation.waits)) {
    finding.summary =
        "These ranks are all in the same collective, but the log does not give the size of its group. If "
        "they are all of it, look at the network and the devices. If not, look at the ranks that are not "
        "here.";
  }
  // A peer's death finds each rank wherever it happens to be.
  if (!timed_out) return {finding};
  std::map<OpKind, std::vector<int>> by_kind;
  std::set<std::uint64_t> unnamed_sites;
  for (const auto& [rank, waits] : situation.waits) {
    const Operation& op = *waits[0].operation;
    // The watchdog's operations are known to be of several groups, or they would have had a position.
    const bool from_traceback =
        op.position == kNoPosition && situation.job.rank(rank)->timed_out_after == Duration{};
    if (!from_traceback || !is_collective(op.kind)) return {finding};
    by_kind[op.kind].push_back(rank);
    if (op.kind == OpKind::unknown) unnamed_sites.insert(op.site());
  }
  // A backward pass does not say which collective it is in, but that is no barrier.
  const bool beside_barrier =
      by_kind.contains(OpKind::barrier) && unnamed_sites.size() == 1 && !unnamed_sites.contains(0);
  const bool all_known = beside_barrier || by_kind.erase(OpKind::unknown) == 0;
  if (by_kind.size() < 2) return {finding};

  finding.kind = FindingKind::collective_mismatch;
  finding.severity = Severity::error;
  finding.headline = "The ranks failed in different collectives.";
  finding.summary = "Every rank was waiting, and their tracebacks are in different collectives.";
  finding.advice =
      "Every member must issue the same collectives in the same order. `nccl-doctor run` shows where they "
      "parted.";
  const std::vector<int> fewest = std::ranges::min(by_kind | std::views::values, {}, &std::vector<int>::size);
  if (all_known && by_kind.size() == 2 && fewest.size() == 1 && situation.waits.size() > 2) {
    finding.culprit_ranks = fewest;
    std::erase(finding.waiting_ranks, fewest[0]);
    finding.headline = ranks_that(fewest, "diverged.");
    finding.location = location_of(situation.waits.at(fewest[0])[0].operation->stack);
  }
  return {finding};
}

}  // namespace doctor
