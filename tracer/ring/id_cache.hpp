#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "tracer/ring/format.hpp"

namespace doctor::ring {

// The catalog ids that were asked for lately. The table of all of them is so large that a step's own work
// evicts it from the CPU's caches and the TLB, while a key is found here within one cache line.
class IdCache {
 public:
  // Zero if it is not here.
  [[nodiscard]] std::uint32_t get(std::uint64_t key) const {
    const std::uint64_t hash = mix(0, key);
    for (const Word& way : lines_[hash >> kLineShift]) {
      const std::uint64_t id = way.load(std::memory_order_acquire) ^ tag_of(hash);
      if (id <= kIdBits) return id;
    }
    return 0;
  }

  // Threads that race here may lose or repeat a word, and each word is right by itself.
  void add(std::uint64_t key, std::uint32_t id) {
    const std::uint64_t hash = mix(0, key);
    std::uint64_t word = tag_of(hash) | id;
    for (Word& way : lines_[hash >> kLineShift]) {
      const std::uint64_t older = way.load(std::memory_order_acquire);
      way.store(word, std::memory_order_release);
      word = older;
    }
  }

 private:
  // A word has the high 48 bits of its key's hash, and the id.
  static constexpr std::uint64_t kIdBits = 0xffff;
  static_assert(kMaxEntries <= kIdBits);
  static constexpr std::uint64_t tag_of(std::uint64_t hash) { return hash & ~kIdBits; }

  static constexpr unsigned kLineShift = 59;
  alignas(64) std::array<std::array<Word, 8>, 1U << (64 - kLineShift)> lines_{};
};

}  // namespace doctor::ring
