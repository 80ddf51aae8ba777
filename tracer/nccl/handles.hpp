// The handles that NCCL keeps for our events.
//
// NCCL names an event as a parent long after it has stopped it, for as long as a graph lives, and even from
// another process. So a handle is no pointer but a serial number, under a tag that no pointer has, and one
// whose slot has been used again simply names nothing. A slot is not used again until it is closed, as a
// message may be in flight for any number of other events.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <optional>

namespace doctor::nccl {

template <typename Value, std::size_t Size, std::uint8_t Tag>
class Handles {
 public:
  static bool is_one(const void* handle) {
    return reinterpret_cast<std::uintptr_t>(handle) >> kTagShift == Tag;
  }

  void* add(const Value& value) {
    // An aborted communicator may never close its events.
    std::uint64_t handle = next();
    for (std::size_t i = 0; i < Size / 8 && slots_[handle % Size].open.load(std::memory_order_relaxed); ++i)
      handle = next();
    Slot& slot = slots_[handle % Size];
    slot.open.store(true, std::memory_order_relaxed);
    const auto words = std::bit_cast<Words>(value);
    slot.handle.store(0, std::memory_order_relaxed);
    for (std::size_t i = 0; i < words.size(); ++i) slot.words[i].store(words[i], std::memory_order_release);
    slot.handle.store(handle, std::memory_order_release);
    return std::bit_cast<void*>(handle);
  }

  void close(const void* handle) {
    const auto number = reinterpret_cast<std::uintptr_t>(handle);
    Slot& slot = slots_[number % Size];
    if (is_one(handle) && slot.handle.load(std::memory_order_relaxed) == number)
      slot.open.store(false, std::memory_order_relaxed);
  }

  std::optional<Value> find(const void* handle) const {
    const auto number = reinterpret_cast<std::uintptr_t>(handle);
    const Slot& slot = slots_[number % Size];
    if (!is_one(handle) || slot.handle.load(std::memory_order_acquire) != number) return std::nullopt;
    Words words;
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = slot.words[i].load(std::memory_order_acquire);
    if (slot.handle.load(std::memory_order_relaxed) != number) return std::nullopt;
    return std::bit_cast<Value>(words);
  }

 private:
  static constexpr unsigned kTagShift = 56;
  using Words = std::array<std::uint64_t, sizeof(Value) / 8>;
  struct Slot {
    std::atomic<std::uint64_t> handle;
    std::atomic<bool> open;
    std::array<std::atomic<std::uint64_t>, sizeof(Value) / 8> words;
  };

  std::uint64_t next() {
    return std::uint64_t{Tag} << kTagShift | serial_.fetch_add(1, std::memory_order_relaxed);
  }

  std::atomic<std::uint64_t> serial_{0};
  std::array<Slot, Size> slots_{};
};

}  // namespace doctor::nccl
