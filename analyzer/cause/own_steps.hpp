// Steps that a rank takes by itself, as when rank 0 trains a probe between epochs. They leave its count ahead
// of the others' for good, though nothing has gone wrong.
#pragma once

#include "analyzer/cause/lineup.hpp"

namespace doctor {

// The digests of the two ranks' steps in common, oldest first.
std::vector<std::pair<const StepDigest*, const StepDigest*>> pair_steps(const Rank& rank, const Rank& peer);

// The step of each of the lineup's operations, not counting its rank's own.
std::vector<std::vector<std::uint32_t>> common_steps(const Lineup& lineup);

}  // namespace doctor
