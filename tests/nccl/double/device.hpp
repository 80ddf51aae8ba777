// What the doubles of CUDA and NCCL share.
#pragma once

#include <cstdlib>
#include <functional>
#include <thread>

#include "tests/nccl/double/api.hpp"

// Runs the work in the stream's order, or adds it to the graph that the stream is capturing. If it has a
// name, it is a kernel.
void enqueue(cudaStream_t stream, std::function<void()> work, const char* kernel = nullptr);
bool is_capturing(cudaStream_t stream);

template <typename Condition>
void poll_until(Condition condition) {
  for (auto nap = std::chrono::microseconds(20); !condition();
       nap = std::min(2 * nap, std::chrono::microseconds(5000)))
    std::this_thread::sleep_for(nap);
}

inline long setting(const char* name, long otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::atol(value) : otherwise;
}
