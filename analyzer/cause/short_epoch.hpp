// Walks back to an epoch that a rank broke out of, with no collective after the loop to show it.
//
// The rank goes on with the next epoch, whose collectives pair with the others', and nothing blocks until it
// has finished its last. But its loader did not end when theirs did, and next ended a whole epoch after the
// break.
#pragma once

#include "analyzer/cause/dropped_batch.hpp"

namespace doctor {

// Found only if `rank` is at its loader's end, and every other epoch of the two had one length.
std::optional<Drop> find_short_epoch(const Rank& rank, const Rank& peer);

}  // namespace doctor
