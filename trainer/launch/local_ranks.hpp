#pragma once

#include <functional>

#include "trainer/launch/placement.hpp"

namespace doctor::train {

// Forks this many ranks, which share the data that is already in memory, and waits for them. When one
// fails, or this process is told to stop, it ends the rest. Returns the exit status for the whole job.
//
// The caller must have started no thread and must not have touched CUDA.
int run_local_ranks(int count, const std::function<int(const Placement&)>& rank_main);

}  // namespace doctor::train
