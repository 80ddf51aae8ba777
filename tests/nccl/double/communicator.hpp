// A test double for NCCL. Its ranks are processes that really block on each other, though no data moves.
//
// It has NCCL's habits where they could mislead a tracer. They are taken from NCCL's source, not from a GPU.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "tests/nccl/double/device.hpp"

constexpr int kMaxRanks = 8;
constexpr std::uint8_t kChannels = 2;

template <typename Value>
using ByRank = std::array<Value, kMaxRanks>;
using Count = std::atomic<std::uint64_t>;

// In a file that the members map.
struct Meeting {
  Count joined;
  Count connected;
  ByRank<Count> reached;                 // collectives that its device has begun
  ByRank<std::array<Count, 256>> terms;  // of each of those
  ByRank<ByRank<Count>> sent;            // by sender and receiver
  ByRank<ByRank<Count>> received;        // by receiver and sender
  ByRank<std::array<Count, 16>> colors;  // of each split, plus two
};

struct DoubleComm {
  std::uint64_t hash = 0;
  int rank = 0;
  int size = 0;
  bool blocking = true;
  Meeting* meeting = nullptr;
  void* profiler = nullptr;
  std::uint64_t splits = 0;
  bool connected = false;
  std::map<std::string, std::uint64_t> sequence;  // by function
  std::atomic<bool> in_progress{false};
  std::atomic<bool> aborted{false};
  std::atomic<int> kernels{0};  // launched and not finished

  // The proxy pairs a task with the device's stamps by the number that the host expects it to have.
  struct Watched {
    void* task;
    std::uint8_t channel;
    std::uint64_t number;
    bool begun = false;
    void* handle = nullptr;
  };
  std::mutex proxy_lock;
  std::deque<Watched> watched;
  std::uint64_t host_count = 0;
  std::atomic<bool> last_was_eager{false};
  Count started{0};
  Count completed{0};
  std::atomic<bool> closing{false};
  std::thread proxy;
};

struct Task {
  const char* function;
  std::size_t count;
  ncclDataType_t type;
  int peer;
  DoubleComm* comm;
  cudaStream_t stream;
  void* api = nullptr;

  [[nodiscard]] bool is(std::string_view name) const { return function == name; }
  [[nodiscard]] bool is_message() const { return is("Send") || is("Recv"); }
  [[nodiscard]] bool is_to_self() const { return is_message() && peer == comm->rank; }
  [[nodiscard]] std::size_t bytes() const { return count * (type == ncclUint8 ? 1 : 4); }
  [[nodiscard]] const char* type_name() const { return type == ncclUint8 ? "Unknown" : "ncclFloat32"; }
};

// Launches one communicator's share of a group.
void launch(std::vector<Task> tasks, void* group_api);
void run_proxy(DoubleComm& comm);
void serve_ras();
