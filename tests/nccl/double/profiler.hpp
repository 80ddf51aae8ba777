// NCCL's side of the profiler interface. It lays descriptors out by their documented byte offsets, and so
// shares no declaration with the plugin.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

enum EventType : std::uint16_t {
  kGroup = 1,
  kColl = 2,
  kP2p = 4,
  kProxyOp = 8,
  kKernelCh = 64,
  kGroupApi = 256,
  kCollApi = 512,
  kP2pApi = 1024,
  kKernelLaunch = 2048
};

struct Descriptor {
  Descriptor(EventType of_type, void* parent);

  template <typename Value>
  Descriptor& at(std::size_t offset, Value value) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression)
    std::memcpy(&bytes.at(offset), static_cast<const void*>(&value), sizeof value);
    return *this;
  }

  EventType type;
  alignas(8) std::array<std::uint8_t, 112> bytes{};
};

// DOUBLE_NCCL_VERSION, as ncclGetVersion gives it.
int nccl_version();

// Each loads or unloads the plugin, if the communicator is the first or the last.
void* init_profiler(std::uint64_t hash, int size, int rank);
void finalize_profiler(void* context);

bool profiler_wants(EventType type);
void* start_event(void* context, Descriptor descriptor);
void record_state(void* handle, int state);
void stop_event(void* handle);
