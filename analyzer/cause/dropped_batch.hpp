// Walks back to a batch that a rank took and did not train on.
//
// Its collectives for the next batch look just like the ones that it left out, so they pair, and nothing
// blocks until it runs out of batches. Only the steps' digests show it: a forward with no backward.
#pragma once

#include "analyzer/cause/lineup.hpp"

namespace doctor {

struct Drop {
  enum class Lost : std::uint8_t { batch, forward, rest_of_epoch };

  const Rank* rank;
  const StepDigest* digest;  // of the first step in which one of the ranks dropped a batch
  Lost lost;
  Diff diff;
  std::optional<Label> not_reached;  // the sharded module before which it gave up that forward
};

// Found only if each of `ahead` has cut an epoch short, or has dropped more batches than any of `others`.
std::optional<Drop> find_dropped_batch(const std::vector<const Rank*>& ahead,
                                       const std::vector<const Rank*>& others);

// Where the rank had begun its forward anew while the peer's went on, if it had. That sets `not_reached`.
std::optional<std::size_t> find_where_it_gave_up(const Lineup& lineup, Drop& drop);

// Rewrites a finding about where the job blocked. Its culprits are those that were ahead.
void explain_drop(const Drop& drop, Finding& finding);

}  // namespace doctor
