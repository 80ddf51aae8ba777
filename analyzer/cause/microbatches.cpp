#include "analyzer/cause/microbatches.hpp"

#include <fmt/format.h>

#include "analyzer/cause/advice.hpp"
#include "analyzer/diagnose/situation.hpp"
#include "analyzer/words.hpp"

namespace doctor {

bool explain_by_microbatches(const Path& first, const Path& second, Finding& finding) {
  const bool first_is_behind = first.one.operation->step < second.one.operation->step;
  const Path& behind = first_is_behind ? first : second;
  const Path& ahead = first_is_behind ? second : first;
  const Operation& op = *behind.one.operation;
  if (ahead.one.operation->step != op.step + 1 || !op.label) return false;
  if (op.label->phase != "forward" && op.label->phase != "backward") return false;
  const StepDigest* more = find_digest(*behind.one.rank, op.step);
  const StepDigest* fewer = find_digest(*ahead.one.rank, op.step);
  if (more == nullptr || fewer == nullptr || fewer->data_ran_out) return false;
  // One that took another batch from its loader may have left out the optimizer's step instead.
  if (more->begun[Phase::data] != fewer->begun[Phase::data]) return false;
  const std::uint32_t theirs = fewer->begun[Phase::backward];
  const Phase phase = op.label->phase == "forward" ? Phase::forward : Phase::backward;
  if (theirs == 0 || more->begun[phase] <= fewer->begun[phase] || fewer->begun[Phase::forward] > theirs)
    return false;

  finding.summary +=
      fmt::format(" In step {}, {} stepped after {} backward{}, and {} ran more micro-batches.", op.step,
                  name_ranks(ahead.ranks), theirs, theirs == 1 ? "" : "s", name_ranks(behind.ranks));
  finding.location = location_of(op.stack);
  advise(Pattern::uneven_microbatches, behind.one.rank->traits, finding);
  return true;
}

}  // namespace doctor
