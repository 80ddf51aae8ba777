#include "analyzer/cause/handled.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analyzer/cause/advice.hpp"
#include "analyzer/cause/retry.hpp"
#include "analyzer/frames.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

// The remark is made a moment after the operation is issued, so the library's frames may have changed.
const Remark* handled_during(const Rank& rank, const Operation* op) {
  if (op == nullptr || !op->stack || op->stack->users.empty()) return nullptr;
  // After a failed operation, the exception is most likely that failure.
  const auto failed_before = [&](const Operation& old) {
    return old.id < op->id && old.outcome == Outcome::failed;
  };
  for (const Remark& remark : rank.remarks | std::views::reverse) {
    if (remark.topic == "handling" && remark.step == op->step && remark.stack &&
        remark.stack->users == op->stack->users)
      return std::ranges::any_of(rank.history, failed_before) ? nullptr : &remark;
  }
  return nullptr;
}

std::map<int, const Operation*> operations_in(const Situation& situation, const Finding& finding) {
  std::map<int, const Operation*> operations;
  for (const auto& [rank, involved] : finding.operations) {
    if (const Rank* known = situation.job.rank(rank))
      operations[rank] = find_operation(*known, involved.diverged);
  }
  return operations;
}

std::string raised(const Remark& remark) {
  const std::optional<Frame> place = location_of(remark.raised_at);
  return fmt::format("raised `{}`{}", remark.text,
                     place ? fmt::format(" at {}:{}", short_path(place->file), place->line) : "");
}

}  // namespace

void explain_by_a_handler(const Situation& situation, Finding& finding) {
  if (finding.kind != FindingKind::collective_mismatch && finding.kind != FindingKind::deadlock) return;
  const auto operations = operations_in(situation, finding);
  std::vector<int> ranks;
  const Remark* first = nullptr;
  for (const auto& [rank, op] : operations) {
    const Remark* remark = handled_during(*situation.job.rank(rank), op);
    if (remark == nullptr) continue;
    ranks.push_back(rank);
    if (first == nullptr) first = remark;
  }
  if (first == nullptr || ranks.size() == operations.size()) return;
  // A handler that every rank has been through is a part of the job's routine.
  const auto has_handled_it = [&](const Rank* rank) {
    return std::ranges::any_of(rank->remarks, [&](const Remark& remark) {
      return remark.topic == first->topic && remark.stack && remark.stack->users == first->stack->users;
    });
  };
  if (std::ranges::all_of(situation.job.ranks | std::views::values, has_handled_it)) return;

  finding.step = first->step;
  if (const auto place = location_of(first->raised_at)) finding.location = place;
  finding.summary = fmt::format("Rank {} {}, and issued the {} while handling that.", ranks[0],
                                raised(*first), name_of(operations.at(ranks[0])->kind));
  if (ranks.size() > 1)
    finding.summary += ' ' + ranks_that({ranks.begin() + 1, ranks.end()}, "got there by an exception too.");
  finding.pattern = "collective_in_handler";
  finding.advice =
      "Fix that exception, and keep collectives out of `except` and `finally` blocks. A rank that exits lets "
      "the launcher end the rest. To recover instead, all_reduce a flag after the block, and let all ranks "
      "act on it.";
  finding.retry = after_exception(first->text.substr(0, first->text.find(':')));
  blame_instead(ranks, finding);
}

std::vector<std::string> dead_threads(const Job& job, const Finding& finding) {
  const Rank* rank = finding.culprit_ranks.empty() ? nullptr : job.rank(finding.culprit_ranks[0]);
  const Remark* remark = rank != nullptr ? find_remark(*rank, "thread_died") : nullptr;
  if (remark == nullptr) return {};
  return {fmt::format("A thread of rank {} ended in step {}: it {}.", rank->number(), remark->step,
                      raised(*remark))};
}

}  // namespace doctor
