#include "analyzer/cause/ddp_reducer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analyzer/cause/advice.hpp"
#include "analyzer/diagnose/situation.hpp"
#include "analyzer/frames.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

const Rank* one_that_raised(const Job& job, std::string_view words) {
  for (const Rank* rank : job.ranks | std::views::values) {
    if (rank->exception && rank->exception->message.find(words) != std::string::npos) return rank;
  }
  return nullptr;
}

// The first few of names that are separated by spaces.
std::string list_names(const std::string& names) {
  constexpr std::ptrdiff_t kShown = 3;
  std::string list;
  std::ptrdiff_t count = 1;
  for (const char c : names) {
    count += c == ' ' ? 1 : 0;
    if (count <= kShown) list += c == ' ' ? std::string(", ") : std::string(1, c);
  }
  if (list.empty()) return "some parameters";
  return count > kShown ? fmt::format("{} and {} more", list, count - kShown) : list;
}

void explain_unreduced(const Job& job, Finding& finding) {
  std::vector<int> ranks;
  const Remark* first = nullptr;
  for (const auto& [number, rank] : job.ranks) {
    // The next forward raises, so a rank gets no further than that.
    const Remark* remark = find_remark(*rank, "unreduced");
    if (remark == nullptr || remark->step + 1 < rank->steps) continue;
    ranks.push_back(number);
    if (first == nullptr) first = remark;
  }
  // With two backwards for a forward, every rank's reducer is rightly left waiting in between.
  const bool everyone = std::ssize(ranks) == job.size;
  if (first == nullptr ||
      (everyone && one_that_raised(job, "Expected to have finished reduction") == nullptr))
    return;
  const bool another_died = finding.kind == FindingKind::rank_died && !finding.culprit_ranks.empty() &&
                            !std::ranges::binary_search(ranks, finding.culprit_ranks[0]);
  if (another_died) return;

  finding.step = first->step;
  finding.label = Label{"backward"};
  finding.parameter = first->text.substr(0, first->text.find(' '));
  if (const auto line = location_of(first->stack)) finding.location = line;
  finding.summary = fmt::format(
      "{} no gradient to {} in the backward of step {}, so DDP never reduced that bucket.",
      everyone ? "Every rank gave" : ranks_that(ranks, "gave"), list_names(first->text), first->step);
  advise(Pattern::unused_parameter, job.rank(ranks[0])->traits, finding);
  if (!everyone) blame_instead(ranks, finding);
}

void explain_ready_twice(const Job& job, Finding& finding) {
  const Rank* rank = one_that_raised(job, "Expected to mark a variable ready only once");
  const Remark* setting = rank != nullptr ? find_remark(*rank, "find_unused_parameters") : nullptr;
  if (setting == nullptr || finding.kind != FindingKind::rank_died) return;
  const auto line = location_of(setting->stack);
  finding.label = Label{"backward"};
  finding.summary = fmt::format(
      "DDP was built with find_unused_parameters{}, and marked a parameter as unused that then got a "
      "gradient. Reentrant checkpointing does that: it hides its parameters from the forward's graph.",
      line ? fmt::format(" ({}:{})", short_path(line->file), line->line) : "");
  advise(Pattern::checkpoint_find_unused, rank->traits, finding);
}

}  // namespace

void explain_by_reducer(const Job& job, Finding& finding) {
  if (finding.kind != FindingKind::rank_died && finding.kind != FindingKind::collective_mismatch) return;
  explain_unreduced(job, finding);
  explain_ready_twice(job, finding);
}

}  // namespace doctor
