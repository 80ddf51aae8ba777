// The words that every tracer writes and every reader understands. Their numbers are stored in dumps:
// append new ones, and never renumber. tracer/python/nccl_doctor_tracer/vocabulary.py mirrors them.
// Reader::check must allow a new Lane or process flag, or it takes the ring for damaged.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace doctor {

enum class OpKind : std::uint8_t {
  unknown,
  all_reduce,
  broadcast,
  reduce,
  all_gather,
  gather,
  scatter,
  reduce_scatter,
  all_to_all,
  barrier,
  monitored_barrier,
  send,
  recv,
  create_group,
};

enum class Dtype : std::uint8_t {
  other,
  float32,
  float64,
  float16,
  bfloat16,
  int8,
  uint8,
  int16,
  int32,
  int64,
  boolean,
};

// One more than c10d's ReduceOp, so that zero can mean "none".
enum class Reduction : std::uint8_t { none, sum, avg, product, min, max, band, bor, bxor, premul_sum };

enum class Backend : std::uint8_t { other, gloo, nccl };

// Which of a group's counters an operation advances.
enum class Lane : std::uint32_t {
  collective,
  send,
  recv,
  // The rest are gauges, which are set rather than counted. A gauge's key stands in place of the peer.
  kernel_progress,  // of a queue, as NCCL's kernels report it
  marker_progress,  // of a queue, as markers in its stream do
  captured,         // non-zero once an operation of the group has gone into a CUDA graph
  cuda_call,        // the name of the call that a thread is in
  last_kernel,      // the name of a finished kernel; key 0 is the newest
  module,           // the label of the module that the rank is in, which changes too often for records
};

// A queue is one communicator's work on its device. What one NCCL group adds to it is a batch. Batches are
// numbered from 1 and run in order, so one word tells the state of them all.
namespace progress {
constexpr std::uint64_t running(std::uint64_t batch) {
  return 2 * batch - 1;
}
constexpr std::uint64_t finished(std::uint64_t batch) {
  return 2 * batch;
}
constexpr std::uint64_t kUnknown = ~std::uint64_t{0};
}  // namespace progress

// What the catalog, the append-only table beside the ring, can hold.
enum class EntryKind : std::uint8_t {
  identity = 1,
  frame,
  stack,
  group,
  group_end,
  exception,
  label,
  parameter,
  remark,
  settings,
  name,
};

enum class Outcome : std::uint8_t {
  unknown,
  completed,
  failed,  // the back end reported an error, such as a timeout or a lost peer
  raised,  // the call itself threw, so the operation took no position
};

constexpr std::int32_t kAnyPeer = -1;
constexpr std::uint64_t kNoPosition = ~std::uint64_t{0};

// Fixed when an operation is issued.
namespace op_flag {
constexpr std::uint8_t kGloo = 1;
constexpr std::uint8_t kDetached = 2;  // runs on a device stream: the host cannot see it finish
constexpr std::uint8_t kUneven = 4;    // per-peer sizes follow in detail records
constexpr std::uint8_t kUnlisted = 8;  // the table of open operations had no room for it
}  // namespace op_flag

// Changes while an operation is open.
namespace open_flag {
constexpr std::uint8_t kInCall = 1;
constexpr std::uint8_t kWaiting = 2;
constexpr std::uint8_t kTimed = 4;       // the wait has a timeout of the caller's choosing
constexpr std::uint8_t kTracked = 8;     // its completion will be recorded even if nobody waits
constexpr std::uint8_t kUnwatched = 16;  // it may be waited for out of our sight, through a future
}  // namespace open_flag

// Only ever set, for the whole process.
namespace process_flag {
constexpr std::uint64_t kCatalogFull = 1;
constexpr std::uint64_t kCountersFull = 2;
constexpr std::uint64_t kUserThreads = 4;  // the user's code has started a thread
constexpr std::uint64_t kSeveralIssuers = 8;
constexpr std::uint64_t kOperationMissed = 16;  // so its positions can no longer be trusted
constexpr std::uint64_t kSeveralRanks = 32;     // it drives several GPUs of one communicator
constexpr std::uint64_t kRingDamaged = 64;      // set by the monitor, which has stopped reading the ring
}  // namespace process_flag

// What a label record says besides the label.
namespace label_flag {
constexpr std::uint8_t kBegins = 1;      // a new pass through the phase, rather than a return to it
constexpr std::uint8_t kDataRanOut = 2;  // the phase that it ends found no more batches
}  // namespace label_flag

namespace sample_flag {
constexpr std::uint8_t kHasValues = 1;
constexpr std::uint8_t kHasGradient = 2;
constexpr std::uint8_t kBeganUniform = 4;  // as a bias of zeros does, so that equal starts mean nothing
constexpr std::uint8_t kOrphan = 8;        // another tensor has its name, and a gradient that nothing applies
}  // namespace sample_flag

// How many of a parameter's values, evenly spaced, a fingerprint covers.
constexpr std::size_t kSampledValues = 64;

struct Fingerprint {
  std::uint64_t hash = 0;
  std::uint64_t first_hash = 0;  // of the same values before the optimizer's first step
  std::array<float, 4> moved{};  // sums of their changes since then, which tell rounding from drift
};

constexpr bool is_point_to_point(OpKind kind) {
  return kind == OpKind::send || kind == OpKind::recv;
}

constexpr bool is_collective(OpKind kind) {
  return kind != OpKind::create_group && !is_point_to_point(kind);
}

}  // namespace doctor
