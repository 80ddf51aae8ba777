// How findings speak of ranks, operations and processes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "analyzer/job.hpp"

namespace doctor {

// "rank 2", or "ranks 0-1,3".
std::string name_ranks(std::vector<int> ranks);
// The same, to begin a sentence, and followed by the form of the verb that agrees with it.
std::string ranks_that(const std::vector<int>& ranks, std::string_view singular, std::string_view plural);
std::string ranks_that(const std::vector<int>& ranks, std::string_view verb);
// "Rank 2 diverged at step 7." With no culprits, it is `everyone` who disagree.
std::string divergence_at(std::uint64_t step, const std::vector<int>& culprits,
                          const std::vector<int>& everyone = {});

// "node-3", or "node-3, node-4 and 6 more hosts". Empty if none is known.
std::string name_hosts(const Job& job, const std::vector<int>& ranks);

std::string_view name_of(OpKind kind);
std::string_view name_of(Dtype dtype);
std::string_view name_of(Reduction reduction);
std::string name_group(const Group& group);
std::string name_label(const Label& label);
// "all_gather [2, 11, 50] x float32", with its group unless that is the default one.
std::string describe(const Job& job, const Operation& op);
// The same, where the group goes without saying.
std::string describe_in_group(const Job& job, const Operation& op);
// ", running on its GPU" and the like. Empty for an operation on the host, or without the NCCL layer.
std::string_view describe_device_state(const Rank& rank, const Operation& op);
// "running", "killed by SIGKILL", "raised ValueError: ..." and so on.
std::string describe_process(const Rank& rank);
std::string in_seconds(Duration duration);

}  // namespace doctor
