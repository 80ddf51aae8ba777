#include "tracer/ring/id_cache.hpp"

#include <gtest/gtest.h>

#include <random>
#include <thread>
#include <vector>

namespace doctor::ring {
namespace {

TEST(IdCache, KeepsTheKeysOfATypicalStep) {
  std::mt19937_64 random(1);
  std::vector<std::uint64_t> keys(80);
  IdCache cache;
  for (std::uint32_t i = 0; i < keys.size(); ++i) {
    keys[i] = random();
    EXPECT_EQ(cache.get(keys[i]), 0);
    cache.add(keys[i], i + 1);
  }
  for (std::uint32_t i = 0; i < keys.size(); ++i) EXPECT_EQ(cache.get(keys[i]), i + 1);
}

TEST(IdCacheProperty, NeverGivesAnotherKeysIdWhileThreadsOverfillIt) {
  IdCache cache;
  std::vector<std::jthread> threads;
  for (unsigned seed = 0; seed < 3; ++seed) {
    threads.emplace_back([&cache, seed] {
      std::mt19937 random(seed);
      for (int turn = 0; turn < 20000; ++turn) {
        const std::uint32_t id = 1 + random() % 1000;
        const std::uint32_t found = cache.get(id * 7919ULL);
        ASSERT_TRUE(found == 0 || found == id) << id;
        if (found == 0) cache.add(id * 7919ULL, id);
      }
    });
  }
}

}  // namespace
}  // namespace doctor::ring
