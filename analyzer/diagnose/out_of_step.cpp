// Every member of a group is held, at different collectives of it. Some got past one that the others are
// still in, which operations that do not fit can cause, and so can a link that fails halfway.
#include <fmt/format.h>

#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/hindsight.hpp"
#include "analyzer/words.hpp"

namespace doctor {

std::vector<Finding> diagnose_out_of_step(const Situation& situation) {
  std::map<GroupKey, std::set<std::uint64_t>> positions;
  for (const auto& [rank, waits] : situation.waits) {
    const Operation& op = *waits[0].operation;
    if (is_collective(op.kind) && op.position != kNoPosition) positions[op.group].insert(op.position);
  }
  for (const auto& [key, held_at] : positions) {
    const Group* group = situation.job.group(key);
    if (held_at.size() < 2 || group == nullptr) continue;
    Finding finding =
        cannot_tell(situation, FindingKind::collective_mismatch, "The ranks are out of step.",
                    fmt::format("Some members of {} are held at its collective {}, and some at {}. The "
                                "evidence does not show which side is wrong.",
                                name_group(*group), *held_at.begin() + 1, *held_at.rbegin() + 1));
    finding.severity = Severity::error;
    return {finding};
  }
  return {};
}

}  // namespace doctor
