#include "monitor/hopeless.hpp"

#include <algorithm>

#include "analyzer/fate.hpp"

namespace doctor {

std::set<int> hopeless_jobs(const Evidence& evidence, const Report& report) {
  using namespace std::chrono_literals;
  constexpr Duration kProvenFor = 3s;
  // A rank on its way out may be saving its state, and the job will end by itself once it has gone.
  constexpr Duration kDyingFor = 15s;
  const bool dying = std::ranges::any_of(evidence.ranks, is_exiting);
  const auto is_hopeless = [&](const Finding& finding) {
    if (finding.resolved) return false;
    if (finding.effect == Effect::hang)
      return finding.blocked_for >=
             (finding.kind == FindingKind::rank_died && dying ? kDyingFor : kProvenFor);
    return finding.effect == Effect::stall && finding.blocked_for >= evidence.run.stall_timeout;
  };
  std::set<int> jobs;
  for (const Finding& finding : report.findings) {
    if (is_hopeless(finding)) jobs.insert(finding.job);
  }
  return jobs;
}

}  // namespace doctor
