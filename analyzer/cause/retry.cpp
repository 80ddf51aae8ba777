#include "analyzer/cause/retry.hpp"

#include <algorithm>
#include <array>
#include <csignal>

#include "analyzer/cause/advice.hpp"

namespace doctor {
namespace {

constexpr std::array kAccidents{"silent_host", "stuck_gpu",     "network_error",
                                "stopped",     "blocked_on_io", "blocked_on_lock"};
// RuntimeError and OSError are in neither list: they stand for both kinds of thing.
constexpr std::array kErrorsOfProgram{"AssertionError",    "AttributeError",   "IndexError",
                                      "KeyError",          "NameError",        "NotImplementedError",
                                      "SyntaxError",       "IndentationError", "TypeError",
                                      "UnboundLocalError", "ValueError",       "ZeroDivisionError"};
constexpr std::array kErrorsOfNetwork{"BrokenPipeError",      "ConnectionError",  "ConnectionRefusedError",
                                      "ConnectionResetError", "DistNetworkError", "TimeoutError"};

bool is_among(const auto& names, const std::string& name) {
  return std::ranges::count(names, name) != 0;
}

Retry after_death(const Rank& rank) {
  if (rank.exception) return after_exception(rank.exception->type);
  if (rank.oom_killed) return Retry::unknown;
  if (rank.signal == SIGKILL || rank.signal == SIGTERM) return Retry::may_help;
  return rank.exit_code == 0 ? Retry::futile : Retry::unknown;
}

// Where no rank is named because all died alike, any of them shows how.
const Rank* one_that_died(const Situation& situation, const Finding& finding) {
  if (!finding.culprit_ranks.empty()) return situation.job.rank(finding.culprit_ranks[0]);
  const bool all_alike = !finding.sides.empty() && std::ssize(finding.sides[0].ranks) == situation.job.size;
  return all_alike ? situation.job.rank(0) : nullptr;
}

}  // namespace

Retry after_exception(const std::string& type) {
  if (is_among(kErrorsOfProgram, type)) return Retry::futile;
  return is_among(kErrorsOfNetwork, type) ? Retry::may_help : Retry::unknown;
}

Retry judge_retry(const Situation& situation, const Finding& finding) {
  using enum FindingKind;
  // The rule that found the cause may know best. For a handler, it goes by the exception.
  if (finding.retry != Retry::unknown || finding.pattern == "collective_in_handler") return finding.retry;
  if (finding.pattern == "backend_error") return Retry::unknown;
  if (is_known_mistake(finding.pattern)) return Retry::futile;
  if (is_among(kAccidents, finding.pattern) || finding.kind == transport_stall) return Retry::may_help;
  if (finding.kind == rank_died) {
    const Rank* dead = one_that_died(situation, finding);
    // A GPU that has failed can raise anything.
    return dead != nullptr && situation.run.gpu_faults.empty() ? after_death(*dead) : Retry::unknown;
  }
  // Copies also drift when a device computes wrongly.
  return finding.certainty == Certainty::proven && finding.kind != replica_drift ? Retry::futile
                                                                                 : Retry::unknown;
}

}  // namespace doctor
