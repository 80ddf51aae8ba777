// Some ranks' collectives in one group, side by side, for walking back from where they blocked.
#pragma once

#include "analyzer/finding.hpp"
#include "analyzer/job.hpp"
#include "analyzer/routine.hpp"

namespace doctor {

struct Lineup {
  std::vector<const Rank*> ranks;
  // A row for each position, oldest first, as far back as no rank's operation is missing. A row holds
  // one operation for each of `ranks`.
  std::vector<std::vector<const Operation*>> rows;

  [[nodiscard]] std::vector<Suspect> at(std::size_t row) const;
};

Lineup line_up(std::vector<const Rank*> ranks, GroupKey group, std::uint64_t last_position);

// The others, which are barriers and operations with a root, are often written on two lines.
constexpr bool is_symmetric(OpKind kind) {
  return kind == OpKind::all_reduce || kind == OpKind::all_gather || kind == OpKind::reduce_scatter ||
         kind == OpKind::all_to_all;
}

// The last time that the suspect issued a collective from its present line, and what `other` issued there.
struct Meeting {
  const Operation& own;
  const Operation& theirs;
};
std::optional<Meeting> last_meeting(const Suspect& suspect, const Rank& other);

// The rows around `origin`, and the last, for two of the lineup's ranks.
Diff diff_around(const Job& job, const Lineup& lineup, std::size_t origin, std::size_t culprit,
                 std::size_t peer);

}  // namespace doctor
