// A log says what went wrong, and not on which rank: the network, the rendezvous, or a process that died.
#include <algorithm>

#include "analyzer/cause/quotes.hpp"
#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/hindsight.hpp"

namespace doctor {
namespace {

Finding reported(const Situation& situation, FindingKind kind, const LogLine& line, const char* headline,
                 const char* summary, const char* advice) {
  Finding finding = cannot_tell(situation, kind, headline, summary);
  finding.severity = Severity::error;
  finding.advice = advice;
  finding.clues = {quote(line)};
  finding.key = "reported";
  return finding;
}

const LogLine* unattributed_death(const Situation& situation) {
  const std::vector<LogLine>& lines = situation.run.logged;
  if (const LogLine* line = find_line(lines, Symptom::out_of_memory)) return line;
  // A job that has timed out, or was cancelled, is killed as a matter of course.
  if (find_line(lines, Symptom::cancelled) != nullptr || find_line(situation, Symptom::timeout) != nullptr)
    return nullptr;
  if (const LogLine* line = find_line(lines, Symptom::killed)) return line;
  // A traceback that was only logged ends nothing.
  return find_line(situation, Symptom::failed) != nullptr && situation.waits.empty()
             ? find_line(lines, Symptom::raised)
             : nullptr;
}

}  // namespace

std::vector<Finding> diagnose_reported_fault(const Situation& situation) {
  if (find_line(situation.run.logged, Symptom::clean_exit) != nullptr && situation.waits.empty()) return {};
  if (const LogLine* line = unattributed_death(situation)) {
    // Where a single rank is silent, that names it.
    std::vector<Finding> silent = diagnose_silent_rank(situation);
    if (!silent.empty() && !silent[0].culprit_ranks.empty()) {
      silent[0].kind = FindingKind::rank_died;
      return silent;
    }
    return {reported(
        situation, FindingKind::rank_died, *line, "A process died.", "The log does not give its global rank.",
        line->symptom == Symptom::raised ? "Fix that exception. Other ranks' errors only follow from it."
        : line->symptom == Symptom::out_of_memory
            ? "The job ran out of host memory. Use fewer DataLoader workers, load less, or ask for more."
            : "Read that host's dmesg. SIGKILL is most often the kernel's out-of-memory killer, and SIGSEGV "
              "a crash in native code.")};
  }
  if (const LogLine* line = find_line(situation, Symptom::network_error)) {
    Finding finding = reported(
        situation, FindingKind::transport_stall, *line, "The network failed.",
        "NCCL reported a failed transfer. The log does not show which end or which switch is at fault, and a "
        "peer that died looks the same.",
        "Check the links, ports and counters between the hosts in these lines, and that the peer was alive.");
    finding.pattern = "network_error";
    return {finding};
  }
  if (const LogLine* line = find_line(situation, Symptom::rendezvous)) {
    return {reported(
        situation, FindingKind::startup, *line, "The job did not form.",
        "Not every rank reached the rendezvous. The log does not show which did not.",
        "Check that every node was started, and that all have the same address, port and world size.")};
  }
  return {};
}

}  // namespace doctor
