// Two processes were given one rank, so another has no process and the job cannot form. The launch is at
// fault and not a rank. It is suspected, as they might be parts of two jobs that share a port and a folder.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

std::string name_process(const Rank& rank) {
  return fmt::format("process {} on {}", rank.identity.pid, rank.identity.host);
}

}  // namespace

std::vector<Finding> diagnose_duplicate_rank(const Situation& situation) {
  const Job& job = situation.job;
  if (job.doubles.empty()) return {};
  Finding finding{.kind = FindingKind::startup};
  std::ranges::copy(situation.waits | std::views::keys, std::back_inserter(finding.waiting_ranks));
  // A second rank 0 on one host cannot have the port, and its launcher may then end the rest at once.
  const bool one_raised = std::ranges::any_of(job.doubles, [](const Rank* rank) {
    return rank->exception && rank->exception->message.find("ddress already in use") != std::string::npos;
  });
  if (finding.waiting_ranks.empty() || (!grade_stall(situation, finding) && !one_raised)) return {};
  if (one_raised) {
    finding.severity = Severity::error;
    finding.effect = situation.anyone_blocked(finding.waiting_ranks) ? Effect::stall : Effect::crash;
  }

  std::set<int> doubled;
  for (const Rank* rank : job.doubles) doubled.insert(rank->number());
  std::vector<int> untaken;
  std::ranges::copy_if(std::views::iota(0, job.size), std::back_inserter(untaken),
                       [&](int number) { return job.rank(number) == nullptr; });
  const Rank& second = *std::ranges::min(job.doubles, {}, &Rank::number);

  add_waiting_sides(situation, finding.waiting_ranks, finding);
  finding.step = 0;
  finding.pattern = "duplicate_rank";
  finding.headline =
      fmt::format("{} started more than once, and {} not at all.",
                  ranks_that({doubled.begin(), doubled.end()}, "was", "were"), name_ranks(untaken));
  finding.summary =
      fmt::format("Both {} and {} are rank {}, so the job cannot form.",
                  name_process(*job.rank(second.number())), name_process(second), second.number());
  finding.advice =
      "Give each process a rank of its own, counted over all hosts, as in SLURM_PROCID or "
      "OMPI_COMM_WORLD_RANK. Its number on its own host will not do.";
  finding.retry = Retry::futile;
  finding.key = "duplicate";
  return {finding};
}

}  // namespace doctor
