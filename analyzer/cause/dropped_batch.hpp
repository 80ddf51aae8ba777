// Walks back to a batch that a rank took and did not train on.
//
// Its collectives for the next batch look just like the ones that it left out, so they pair, and nothing
// blocks until it runs out of batches. Only the steps' digests show it: a forward with no backward.
#pragma once

#include "analyzer/finding.hpp"

namespace doctor {

struct Drop {
  enum class Lost : std::uint8_t { batch, forward, rest_of_epoch };

  const Rank* rank;
  const StepDigest* digest;  // of the first step in which one of the ranks dropped a batch
  Lost lost;
  Diff diff;
};

// Found only if each of `ahead` has cut an epoch short, or has dropped more batches than any of `others`.
std::optional<Drop> find_dropped_batch(const std::vector<const Rank*>& ahead,
                                       const std::vector<const Rank*>& others);

// Rewrites a finding about where the job blocked. Its culprits are those that were ahead.
void explain_drop(const Drop& drop, Finding& finding);

}  // namespace doctor
