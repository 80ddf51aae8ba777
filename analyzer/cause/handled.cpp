#include "analyzer/cause/handled.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analyzer/cause/advice.hpp"
#include "analyzer/cause/retry.hpp"
#include "analyzer/diagnose/situation.hpp"
#include "analyzer/frames.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

struct Raised {
  std::string text;  // its type, and its message after a colon
  std::optional<Frame> at;
  bool uncaught = false;

  [[nodiscard]] std::string type() const { return text.substr(0, text.find(':')); }
  [[nodiscard]] std::string deed() const {
    return fmt::format("raised `{}`{}", text,
                       at ? fmt::format(" at {}:{}", short_path(at->file), at->line) : "");
  }
};

// The remark is made a moment after the operation is issued, so the library's frames may have changed.
bool is_of_the_line(const Remark& remark, const Operation& op) {
  return remark.topic == "handling" && remark.stack && op.stack && !op.stack->users.empty() &&
         remark.stack->users == op.stack->users;
}

std::optional<Raised> raised_before(const Job& job, const Rank& rank, const Operation& op) {
  const auto is_of_this_call = [&](const Remark& remark) {
    return remark.step == op.step && is_of_the_line(remark, op);
  };
  const auto remark = std::ranges::find_if(rank.remarks, is_of_this_call);
  const bool is_dying = rank.exception && rank.exception->time <= op.issued;
  if (remark == rank.remarks.end() && !is_dying) return std::nullopt;
  // After a failed operation, the exception is most likely that failure.
  const auto failed_before = [&](const Operation& old) {
    return old.id < op.id && old.outcome == Outcome::failed;
  };
  if (std::ranges::any_of(rank.history, failed_before)) return std::nullopt;
  if (is_dying) {
    const std::string& message = rank.exception->message;
    return Raised{
        rank.exception->type + (message.empty() ? "" : ": ") + message.substr(0, message.find('\n')),
        location_of(rank.exception->stack), true};
  }
  // A handler that every rank has been through is a part of the job's routine.
  const auto has_been_there = [&](const Rank* other) {
    return std::ranges::any_of(other->remarks,
                               [&](const Remark& theirs) { return is_of_the_line(theirs, op); });
  };
  if (std::ranges::all_of(job.ranks | std::views::values, has_been_there)) return std::nullopt;
  return Raised{remark->text, location_of(remark->raised_at)};
}

void advise_on(const Raised& raised, Finding& finding) {
  const std::string type = raised.type();
  finding.retry =
      raised.text == "SystemExit" || raised.text == "SystemExit: 0" ? Retry::futile : after_exception(type);
  const bool stops = type == "SystemExit" || type == "KeyboardInterrupt" || type == "SignalException";
  advise(stops ? Pattern::stop_in_handler : Pattern::collective_in_handler, 0, finding);
}

}  // namespace

void explain_by_a_handler(const Job& job, Finding& finding) {
  if (finding.kind != FindingKind::collective_mismatch && finding.kind != FindingKind::deadlock) return;
  std::vector<int> ranks;
  std::optional<std::pair<Raised, const Operation*>> first;
  for (const auto& [number, involved] : finding.operations) {
    const Rank* rank = job.rank(number);
    const Operation* op = rank != nullptr ? find_operation(*rank, involved.diverged) : nullptr;
    const std::optional<Raised> raised = op != nullptr ? raised_before(job, *rank, *op) : std::nullopt;
    if (!raised) continue;
    ranks.push_back(number);
    if (!first) first.emplace(*raised, op);
  }
  if (!first || job.in_hindsight || ranks.size() == finding.operations.size()) return;

  const auto& [raised, op] = *first;
  finding.step = op->step;
  if (raised.at) finding.location = raised.at;
  finding.summary =
      fmt::format("Rank {} {}, and issued the {} {}.", ranks[0], raised.deed(), name_of(op->kind),
                  raised.uncaught ? "on its way out" : "while handling that");
  if (ranks.size() > 1)
    finding.summary += ' ' + ranks_that({ranks.begin() + 1, ranks.end()}, "got there by an exception too.");
  advise_on(raised, finding);
  blame_instead(ranks, finding);
}

std::vector<std::string> dead_threads(const Job& job, const Finding& finding) {
  const Rank* rank = finding.culprit_ranks.empty() ? nullptr : job.rank(finding.culprit_ranks[0]);
  const Remark* remark = rank != nullptr ? find_remark(*rank, "thread_died") : nullptr;
  if (remark == nullptr) return {};
  return {fmt::format("A thread of rank {} ended in step {}: it {}.", rank->number(), remark->step,
                      Raised{remark->text, location_of(remark->raised_at)}.deed())};
}

}  // namespace doctor
