// The operations that a log shows ranks to have been in, and the counts that it gives for others.
#pragma once

#include "analyzer/read/log/attribution.hpp"
#include "analyzer/read/untraced_job.hpp"

namespace doctor {

// Each rank's events, in the log's order.
using EventsByRank = std::map<int, std::vector<const Event*>>;

void add_logged_waits(const LogFacts& facts, const Attribution& attribution, const EventsByRank& events,
                      UntracedJob& job);

// Of NCCL_DEBUG_SUBSYS=COLL.
void add_nccl_calls(const LogFacts& facts, const Attribution& attribution, UntracedJob& job);

}  // namespace doctor
