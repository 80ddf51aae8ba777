#include "repro/shrink/shrink.hpp"

#include "analyzer/analyze.hpp"
#include "repro/shrink/candidates.hpp"
#include "repro/shrink/rehearsal.hpp"

namespace doctor {
namespace {

bool shows(const Program& program, const Finding& finding) {
  std::vector<int> culprits;
  for (int rank = 0; rank < std::ssize(program.parts); ++rank) {
    if (program.parts[rank].is_culprit) culprits.push_back(rank);
  }
  const Report report = analyze(rehearse(program), {});
  if (report.findings.empty() || report.findings[0].kind != finding.kind) return false;
  // Dumps and logs may leave open what the records of a run settle.
  return report.findings[0].culprit_ranks == culprits || finding.culprit_ranks.empty();
}

}  // namespace

std::optional<Program> shrink(const Evidence& evidence, const Finding& finding) {
  const std::vector<Job> jobs = find_jobs(evidence);
  if (finding.job < 0 || finding.job >= std::ssize(jobs)) return std::nullopt;
  for (Program& program : candidates_for(Situation(jobs[finding.job], evidence.run).on_devices(), finding)) {
    if (shows(program, finding)) return std::move(program);
  }
  return std::nullopt;
}

}  // namespace doctor
