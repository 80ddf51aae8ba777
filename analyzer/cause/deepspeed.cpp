#include "analyzer/cause/deepspeed.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analyzer/cause/advice.hpp"
#include "analyzer/diagnose/situation.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

const Remark* departure_in(const Rank& rank, std::uint64_t step) {
  const auto remark = std::ranges::find_if(rank.remarks, [&](const Remark& one) {
    return one.step == step && (one.topic == "module_skipped" || one.topic == "module_added");
  });
  return remark != rank.remarks.end() ? &*remark : nullptr;
}

// ZeRO-3 may have prefetched the module with many others. Then no gather is missing, but the rank that
// departs from the last step's order drops what it has prefetched, and gathers it again.
bool explain_by_module_order(const Job& job, Finding& finding) {
  std::vector<int> ranks;
  const Remark* first = nullptr;
  for (const auto& [number, involved] : finding.operations) {
    const Remark* remark = departure_in(*job.rank(number), *finding.step);
    if (remark == nullptr) continue;
    if (first == nullptr) first = remark;
    if (remark->topic != first->topic || remark->text != first->text) return false;
    ranks.push_back(number);
  }
  if (first == nullptr || ranks.size() == finding.operations.size()) return false;
  const bool skipped = first->topic == "module_skipped";
  if (!skipped && 2 * ranks.size() > finding.operations.size()) return false;

  finding.label = Label{"forward", first->text};
  if (const auto line = location_of(first->stack)) finding.location = line;
  finding.summary =
      fmt::format("{} in forward, so ZeRO-3 gave up its prefetching there, and not on the others.",
                  ranks_that(ranks, (skipped ? "skipped " : "alone ran ") + first->text));
  advise(Pattern::skipped_module, trait::kDeepSpeed, finding);
  blame_instead(ranks, finding);
  return true;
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
  if (finding.kind != FindingKind::collective_mismatch || !finding.pattern.empty() || !finding.step) return;
  if (!explain_by_module_order(job, finding)) explain_by_bucket_sizes(job, finding);
}

}  // namespace doctor
