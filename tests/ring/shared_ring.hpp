#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <memory>

#include "tracer/ring/reader.hpp"
#include "tracer/ring/writer.hpp"

namespace doctor::ring {

// A ring that a forked child shares with its parent.
class SharedRing {
 public:
  explicit SharedRing(std::uint32_t capacity)
      : memory(static_cast<std::byte*>(mmap(nullptr, ring_bytes(capacity), PROT_READ | PROT_WRITE,
                                            MAP_SHARED | MAP_ANONYMOUS, -1, 0)),
               ring_bytes(capacity)),
        writer(std::make_unique<Writer>(memory, Process{.pid = 1})),
        reader(memory) {}
  SharedRing(const SharedRing&) = delete;
  SharedRing& operator=(const SharedRing&) = delete;
  ~SharedRing() { munmap(memory.data(), memory.size()); }

  [[nodiscard]] Tables& tables() const { return *reinterpret_cast<Tables*>(memory.data()); }
  [[nodiscard]] Cell& cell(std::size_t index) const {
    return reinterpret_cast<Cell*>(memory.data() + sizeof(Tables))[index];
  }

  std::span<std::byte> memory;
  std::unique_ptr<Writer> writer;
  Reader reader;
};

// Every word follows from the first, so a record that is part one and part another shows.
inline Payload payload_of(std::uint64_t number) {
  Payload payload{number};
  for (std::size_t i = 1; i < payload.size(); ++i) payload[i] = mix(i, number);
  return payload;
}

inline bool is_whole(const Record& record) {
  return record.payload == payload_of(record.payload[0]);
}

}  // namespace doctor::ring
