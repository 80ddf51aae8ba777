#include "monitor/unseen_wait.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "analyzer/diagnose/situation.hpp"
#include "analyzer/frames.hpp"
#include "analyzer/thresholds.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

std::string describe_unseen_wait(const Evidence& evidence) {
  const Duration long_wait = std::min<Duration>(kStallWarning, evidence.run.stall_timeout);
  const auto is_still = [&](const Rank& rank) { return !rank.ended && rank.unchanged_for >= long_wait; };
  if (std::ranges::none_of(evidence.ranks, is_still)) return "";
  const std::vector<Job> jobs = find_jobs(evidence);
  if (jobs.empty()) return "";
  const Job& job = jobs.back();
  for (const auto& [number, rank] : job.ranks) {
    // On a GPU, the host goes past an operation that has not finished.
    const Operation* op = !rank->open.empty() ? &rank->open[0].operation : nullptr;
    if (op == nullptr && !rank->history.empty() && rank->history.back().has(op_flag::kDetached) &&
        rank->history.back().device != DeviceState::finished)
      op = &rank->history.back();
    if (op == nullptr || !is_still(*rank)) continue;
    std::vector<int> unseen = job.parties_of(number, *op);
    std::erase_if(unseen, [&](int party) { return party == kUnknownMember || job.rank(party) != nullptr; });
    if (unseen.empty()) continue;
    const std::optional<Frame> line = location_of(op->stack);
    return fmt::format(
        "rank {} has not moved for {}, since {}{}. That needs {}, which this monitor cannot see, so it names "
        "nobody and ends nothing. Run every host under nccl-doctor, with one --out that they share.",
        number, in_seconds(rank->unchanged_for), describe(job, *op),
        line ? fmt::format(" at {}:{}", short_path(line->file), line->line) : "", name_ranks(unseen));
  }
  return "";
}

}  // namespace

std::string UnseenWait::news(const Evidence& evidence) {
  std::string text = describe_unseen_wait(evidence);
  return std::exchange(told_, !text.empty()) ? "" : text;
}

}  // namespace doctor
