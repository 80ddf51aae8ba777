#include "analyzer/cause/deepspeed.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analyzer/cause/advice.hpp"
#include "analyzer/cause/skipped_module.hpp"
#include "analyzer/diagnose/situation.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

std::optional<Skip::Deed> deed_in(const Remark& remark) {
  if (remark.topic == "module_skipped") return Skip::Deed::skipped;
  if (remark.topic == "module_added") return Skip::Deed::added;
  return remark.topic == "module_repeated" ? std::optional(Skip::Deed::repeated) : std::nullopt;
}

const Remark* departure_in(const Rank& rank, std::uint64_t step) {
  const auto remark =
      std::ranges::find_if(rank.remarks, [&](const Remark& one) { return one.step == step && deed_in(one); });
  return remark != rank.remarks.end() ? &*remark : nullptr;
}

// ZeRO-3 may have prefetched the module with many others. Then no gather is missing, but the rank that
// departs from the last step's order drops what it has prefetched, and gathers it again. By the gathers
// alone, it is the other ranks that seem to have skipped those.
bool explain_by_module_order(const Job& job, Finding& finding) {
  std::vector<int> departed;
  std::vector<int> alike;
  const Remark* first = nullptr;
  for (const auto& [number, involved] : finding.operations) {
    const Remark* remark = departure_in(*job.rank(number), *finding.step);
    if (remark == nullptr) continue;
    if (first == nullptr) first = remark;
    if (remark->topic == first->topic && remark->text == first->text) alike.push_back(number);
    departed.push_back(number);
  }
  if (first == nullptr || departed.size() == finding.operations.size()) return false;
  const Skip::Deed deed = *deed_in(*first);
  const bool at_fault = are_at_fault(deed, departed.size(), finding.operations.size());
  const Label label{"forward", first->text};
  if (finding.pattern == "skipped_module" && finding.label == label && finding.culprit_ranks == departed)
    return true;

  finding.label = label;
  if (const auto line = location_of(first->stack)) finding.location = line;
  finding.summary =
      fmt::format("{} in forward, so ZeRO-3 gave up its prefetching there, and not on the others.",
                  describe_deed(alike, deed, first->text));
  std::vector<int> elsewhere;
  std::ranges::set_difference(departed, alike, std::back_inserter(elsewhere));
  if (!elsewhere.empty()) finding.summary += ' ' + ranks_that(elsewhere, "did the like at another module.");
  advise_on_deed(deed, trait::kDeepSpeed, finding);
  blame_instead(at_fault ? departed : std::vector<int>{}, finding);
  return true;
}

// If one side's is the user's own, then the user's code is the better witness.
bool is_among_its_own_collectives(const Job& job, const Finding& finding) {
  return std::ranges::all_of(finding.operations, [&](const auto& entry) {
    const Operation* op = find_operation(*job.rank(entry.first), entry.second.diverged);
    const std::optional<Frame> caller = op != nullptr ? caller_of(op->stack) : std::nullopt;
    return caller && caller->file.find("deepspeed/") != std::string::npos;
  });
}

bool reduces_a_bucket(const Operation* op) {
  const std::optional<Frame> caller = op != nullptr ? caller_of(op->stack) : std::nullopt;
  return caller && caller->file.ends_with("deepspeed/runtime/zero/stage_1_and_2.py") &&
         caller->function.starts_with("allreduce");
}

// ZeRO-1 and ZeRO-2 fill a bucket with whatever gradients the rank has.
void explain_by_bucket_sizes(const Job& job, Finding& finding) {
  std::set<std::uint64_t> sizes;
  for (const auto& [number, involved] : finding.operations) {
    const Operation* op = find_operation(*job.rank(number), involved.diverged);
    if (!reduces_a_bucket(op)) return;
    sizes.insert(op->count);
  }
  if (sizes.size() < 2) return;
  finding.summary +=
      " That is DeepSpeed's bucket of gradients, so some parameters got one on some ranks only.";
  advise(Pattern::unused_parameter, trait::kDeepSpeed, finding);
}

}  // namespace

void explain_by_deepspeed(const Job& job, Finding& finding) {
  if (finding.kind != FindingKind::collective_mismatch || !finding.step) return;
  const bool is_open = finding.pattern.empty();
  if ((is_open || is_among_its_own_collectives(job, finding)) && explain_by_module_order(job, finding))
    return;
  if (is_open) explain_by_bucket_sizes(job, finding);
}

}  // namespace doctor
