// NCCL's binary interfaces, declared here so that the library builds without NCCL or CUDA. Only the fields
// that we read have names of their own. tests/nccl/abi_test.cpp checks the constants against nccl.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace doctor::nccl {

using Result = int;
constexpr Result kSuccess = 0;
constexpr Result kInvalidUsage = 5;
constexpr Result kInProgress = 7;
constexpr int kNoColor = -1;

struct UniqueId {
  std::array<std::uint8_t, 128> bytes;
};

namespace event {
constexpr int kGroup = 1 << 0;
constexpr int kColl = 1 << 1;
constexpr int kP2p = 1 << 2;
constexpr int kProxyOp = 1 << 3;
constexpr int kProxyStep = 1 << 4;
constexpr int kProxyCtrl = 1 << 5;
constexpr int kKernelChannel = 1 << 6;
constexpr int kNetPlugin = 1 << 7;
constexpr int kGroupApi = 1 << 8;  // this and the rest are new in version 5
constexpr int kCollApi = 1 << 9;
constexpr int kP2pApi = 1 << 10;
constexpr int kKernelLaunch = 1 << 11;
}  // namespace event

struct CollApi {
  const char* function;
  std::size_t count;
  const char* dtype;
  int root;
  void* stream;
  bool captured;
};

struct P2pApi {
  const char* function;
  std::size_t count;
  const char* dtype;
  void* stream;
  bool captured;
};

struct Coll {
  std::uint64_t sequence;  // by function, and after a group is sorted, so it aligns nothing
  const char* function;
  std::array<const void*, 2> buffers;
  std::size_t count;
  int root;
  const char* dtype;
  std::uint8_t channels;
  std::uint8_t warps;
  const char* algorithm;
  const char* protocol;
  void* group;  // version 5
};

struct P2p {
  const char* function;
  const void* buffer;
  const char* dtype;
  std::size_t count;
  int peer;
  std::uint8_t channels;
  void* group;  // version 5
};

struct KernelChannel {
  std::uint8_t channel;
  std::uint64_t timer;
};

// Version 4's is the same up to Coll::group, except that its type is one byte.
struct Descriptor {
  std::uint64_t type;
  void* parent;
  int rank;
  union {
    Coll coll;
    P2p p2p;
    CollApi coll_api;
    P2pApi p2p_api;
    KernelChannel kernel_channel;
    void* launch_stream;
  };
};
constexpr std::size_t kDescriptorV4Bytes = 104;

template <typename Init>
struct Profiler {
  const char* name;
  Init init;
  Result (*start_event)(void* context, void** handle, Descriptor* descriptor);
  Result (*stop_event)(void* handle);
  Result (*record_state)(void* handle, int state, void* arguments);
  Result (*finalize)(void* context);
};
using ProfilerV4 = Profiler<Result (*)(void** context, int* mask, const char* name, std::uint64_t hash,
                                       int nodes, int size, int rank, void* logger)>;
using ProfilerV5 = Profiler<Result (*)(void** context, std::uint64_t hash, int* mask, const char* name,
                                       int nodes, int size, int rank, void* logger)>;

static_assert(sizeof(Descriptor) == 112 && offsetof(Descriptor, coll.group) == kDescriptorV4Bytes);
static_assert(offsetof(Descriptor, parent) == 8 && offsetof(Descriptor, rank) == 16);
static_assert(offsetof(Descriptor, coll_api.function) == 24 && offsetof(Descriptor, coll_api.count) == 32 &&
              offsetof(Descriptor, coll_api.dtype) == 40 && offsetof(Descriptor, coll_api.root) == 48 &&
              offsetof(Descriptor, coll_api.stream) == 56 && offsetof(Descriptor, coll_api.captured) == 64);
static_assert(offsetof(Descriptor, p2p_api.function) == 24 && offsetof(Descriptor, p2p_api.count) == 32 &&
              offsetof(Descriptor, p2p_api.dtype) == 40 && offsetof(Descriptor, p2p_api.stream) == 48 &&
              offsetof(Descriptor, p2p_api.captured) == 56);
static_assert(offsetof(Descriptor, coll.sequence) == 24 && offsetof(Descriptor, coll.function) == 32 &&
              offsetof(Descriptor, coll.count) == 56 && offsetof(Descriptor, coll.root) == 64 &&
              offsetof(Descriptor, coll.dtype) == 72 && offsetof(Descriptor, coll.channels) == 80);
static_assert(offsetof(Descriptor, p2p.function) == 24 && offsetof(Descriptor, p2p.dtype) == 40 &&
              offsetof(Descriptor, p2p.count) == 48 && offsetof(Descriptor, p2p.peer) == 56 &&
              offsetof(Descriptor, p2p.channels) == 60);
static_assert(offsetof(Descriptor, launch_stream) == 24 &&
              offsetof(Descriptor, kernel_channel.channel) == 24 &&
              offsetof(Descriptor, kernel_channel.timer) == 32);
static_assert(offsetof(ProfilerV5, init) == 8 && offsetof(ProfilerV5, finalize) == 40);

}  // namespace doctor::nccl
