// One function for each thing that can be wrong, each in the file of its name.
#pragma once

#include <vector>

#include "analyzer/diagnose/situation.hpp"

namespace doctor {

std::vector<Finding> diagnose_duplicate_rank(const Situation& situation);
std::vector<Finding> diagnose_collective_mismatch(const Situation& situation);
std::vector<Finding> diagnose_group_conflict(const Situation& situation);
std::vector<Finding> diagnose_silent_host(const Situation& situation);
std::vector<Finding> diagnose_rank_died(const Situation& situation);
std::vector<Finding> diagnose_stuck_gpu(const Situation& situation);
std::vector<Finding> diagnose_deadlock(const Situation& situation);
std::vector<Finding> diagnose_missing_rank(const Situation& situation);
std::vector<Finding> diagnose_transport_stall(const Situation& situation);
std::vector<Finding> diagnose_wait_for_silent_host(const Situation& situation);  // in silent_host.cpp
std::vector<Finding> diagnose_no_learning(const Situation& situation);
std::vector<Finding> diagnose_replica_drift(const Situation& situation);
std::vector<Finding> diagnose_straggler(const Situation& situation);

// For evidence in hindsight.
std::vector<Finding> diagnose_reported_mismatch(const Situation& situation);
std::vector<Finding> diagnose_fallen_behind(const Situation& situation);
std::vector<Finding> diagnose_ras_queries(const Situation& situation);
std::vector<Finding> diagnose_reported_fault(const Situation& situation);
std::vector<Finding> diagnose_silent_rank(const Situation& situation);
std::vector<Finding> diagnose_out_of_step(const Situation& situation);
std::vector<Finding> diagnose_unplaced_waits(const Situation& situation);

}  // namespace doctor
