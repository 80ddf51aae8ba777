// The back end saw operations that do not fit, and the log does not have them side by side. The rank that
// says so is not the culprit: Gloo aborts whichever has the smaller buffer.
#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/hindsight.hpp"

namespace doctor {

std::vector<Finding> diagnose_reported_mismatch(const Situation& situation) {
  if (find_line(situation, Symptom::mismatch) == nullptr) return {};
  Finding finding = cannot_tell(
      situation, FindingKind::collective_mismatch, "The ranks' operations do not fit.",
      "The back end found that ranks disagree about an operation or its size. The evidence does not "
      "show which side is wrong: the rank that reports it, or aborts, is often a victim.");
  finding.severity = Severity::error;
  finding.certainty = Certainty::proven;
  finding.advice =
      "Give every rank the same collectives and sizes. `nccl-doctor run` names the rank and the line.";
  return {finding};
}

}  // namespace doctor
