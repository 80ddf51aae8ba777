#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace doctor {

// Runs `work` on this thread and on a few more, but on no more than there are items for them to share.
template <typename Work>
void on_several_threads(std::size_t items, const Work& work) {
  constexpr std::size_t kMaxThreads = 8;
  std::vector<std::future<void>> others;
  while (others.size() + 1 < std::min<std::size_t>({kMaxThreads, std::thread::hardware_concurrency(), items}))
    others.push_back(std::async(work));
  work();
  for (std::future<void>& other : others) other.get();
}

// Calls `work` with each index below `count`, in no fixed order.
template <typename Work>
void for_each_index(std::size_t count, std::size_t threads, const Work& work) {
  std::atomic<std::size_t> next{0};
  on_several_threads(std::min(count, threads), [&] {
    for (std::size_t index = next++; index < count; index = next++) work(index);
  });
}

// For a pass over the histories of so many ranks. A small job's takes less time than starting a thread does.
constexpr std::size_t threads_for(std::size_t ranks) {
  return ranks / 128;
}

}  // namespace doctor
