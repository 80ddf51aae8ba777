// What ncclras says. The counts of a running job differ from rank to rank all the time, so only counts that
// are the same in the last two answers mean anything. A rank is named only in a communicator that spans the
// job, as any other numbers its members by itself.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analyzer/cause/quotes.hpp"
#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/hindsight.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

using Communicator = RasQuery::Communicator;

Finding start(const Situation& situation, FindingKind kind, const Communicator& communicator,
              const std::set<int>& places) {
  Finding finding = cannot_tell(situation, kind, "", "");
  finding.severity = Severity::error;
  finding.key = "ras";
  if (communicator.size == situation.job.size) {
    std::ranges::copy_if(places, std::back_inserter(finding.culprit_ranks),
                         [&](int rank) { return rank < communicator.size; });
  }
  std::erase_if(finding.waiting_ranks,
                [&](int rank) { return std::ranges::binary_search(finding.culprit_ranks, rank); });
  std::ranges::transform(communicator.lines, std::back_inserter(finding.clues), quote);
  return finding;
}

std::string who(const Finding& finding, const char* singular, const char* plural) {
  return finding.culprit_ranks.empty() ? fmt::format("A rank {}", singular)
                                       : ranks_that(finding.culprit_ranks, singular, plural);
}

Finding unreachable(const Situation& situation, const Communicator& communicator, bool dead) {
  Finding finding = start(situation, dead ? FindingKind::rank_died : FindingKind::missing_rank, communicator,
                          dead ? communicator.dead : communicator.unresponsive);
  finding.headline =
      dead ? who(finding, "is dead.", "are dead.") : who(finding, "does not answer.", "do not answer.");
  finding.summary = dead ? "NCCL's RAS has given up on reaching that process."
                         : "NCCL's RAS got no answer from that process.";
  finding.advice = "See whether that process is alive or stopped, and whether its host can be reached.";
  return finding;
}

Finding frozen(const Situation& situation, const Communicator& communicator) {
  std::set<int> behind;
  std::set<int> ahead;
  bool all_named = true;
  for (const auto& counts : communicator.launched | std::views::values) {
    const auto most = std::ranges::max_element(
        counts, {}, [](const auto& entry) { return std::pair(entry.second.ranks, entry.first); });
    for (const auto& [count, tally] : counts) {
      if (count == most->first) continue;
      (count < most->first ? behind : ahead).insert(tally.named.begin(), tally.named.end());
      all_named = all_named && std::ssize(tally.named) == tally.ranks;
    }
  }
  // One that is behind in one collective and ahead in another has called the wrong one.
  const bool swapped = ahead == behind && 2 * std::ssize(ahead) < communicator.size;
  const bool extra = behind.empty() && ahead == std::set{0};
  const bool named = all_named && (ahead.empty() || swapped || extra);
  Finding finding = start(
      situation, ahead.empty() ? FindingKind::missing_rank : FindingKind::collective_mismatch, communicator,
      !named  ? std::set<int>()
      : extra ? ahead
              : behind);
  finding.headline =
      ahead.empty() ? who(finding, "is missing.", "are missing.") : who(finding, "diverged.", "diverged.");
  finding.summary =
      "The members of a communicator have launched different numbers of collectives, and no count moved "
      "between two answers of ncclras.";
  finding.advice =
      "Take the stacks of the ranks whose counts stand out, with py-spy dump. `ncclras -v` lists more of "
      "them.";
  return finding;
}

}  // namespace

std::vector<Finding> diagnose_ras_queries(const Situation& situation) {
  const std::vector<RasQuery>& queries = situation.run.ras_queries;
  if (queries.empty() || find_line(situation.run.logged, Symptom::clean_exit) != nullptr) return {};
  const RasQuery* before = queries.size() > 1 ? &queries[queries.size() - 2] : nullptr;
  std::vector<Finding> findings;
  for (const auto& [hash, now] : queries.back().communicators) {
    const Communicator* earlier =
        before != nullptr && before->communicators.contains(hash) ? &before->communicators.at(hash) : nullptr;
    if (!now.dead.empty()) {
      findings.push_back(unreachable(situation, now, true));
    } else if (!now.unresponsive.empty()) {
      findings.push_back(unreachable(situation, now, false));
      // A busy process can miss one query.
      const bool again = earlier != nullptr && earlier->unresponsive == now.unresponsive;
      if (!again && !shows_failure(situation)) findings.back().severity = Severity::warning;
    } else if (!now.launched.empty() && earlier != nullptr && earlier->launched == now.launched) {
      findings.push_back(frozen(situation, now));
    }
  }
  if (findings.empty() && queries.back().anyone_dead) findings.push_back(unreachable(situation, {}, true));
  if (findings.empty()) return {};
  return {std::ranges::min(findings, {}, [](const Finding& finding) {
    return std::tuple(finding.kind != FindingKind::rank_died, finding.severity,
                      finding.culprit_ranks.empty());
  })};
}

}  // namespace doctor
