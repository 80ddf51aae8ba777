// One communicator's work on its device, and how far the device has got with it.
//
// We put markers in the stream around each launch. NCCL's kernels can instead report each channel's start and
// end, but only if the user asks: for that NCCL takes 33 MiB of /dev/shm for each rank and communicator, and
// crashes if there is none. It also pairs the reports with operations by counting, and some messages and any
// CUDA graph put its count out for good, after which it reports operations as finished that are not. From
// then on we use markers. Where neither will do, a batch is not watched, and its state stays unknown.
#pragma once

#include <atomic>
#include <cstdint>

#include "kernels/stream_marker.hpp"
#include "tracer/ring/vocabulary.hpp"

namespace doctor::nccl {

enum class Progress : std::uint8_t { markers, kernels, off };

// As `run --gpu-progress` has it.
Progress progress_wanted();

// NCCL lets one thread at a time add to a communicator, and one thread reports its kernels.
class Queue {
 public:
  // On a thread whose current device is the communicator's.
  explicit Queue(bool sees_launches);

  [[nodiscard]] std::uint32_t id() const { return id_; }
  [[nodiscard]] std::uint32_t latest_batch() const { return batches_; }
  // The batch of this NCCL group, which is new if the group is.
  std::uint32_t batch_of(std::uint64_t group);

  // NCCL has handed part of the batch to a kernel that will report it.
  void launched(std::uint32_t batch);
  // An operation has joined the batch after its launch.
  void added_late(std::uint32_t batch) const;
  void distrust_kernels(std::uint32_t from_batch);

  void channel_started(std::uint32_t batch);
  void channel_stopped(std::uint32_t batch);
  // A report could not be traced to its batch.
  void lost_track();

  void before_launch(void* stream, std::uint32_t batch);
  void after_launch(void* stream, std::uint32_t batch);

 private:
  void watch(std::uint32_t batch, Lane lane);
  void set_kernel_gauge(std::uint64_t value) const;

  std::uint32_t id_;
  cuda::StreamMarker marker_;
  std::atomic<std::uint32_t> distrusted_from_;
  std::atomic<std::uint64_t> group_{0};
  std::atomic<std::uint32_t> batches_{0};
  std::atomic<std::uint32_t> watched_batch_{0};
  std::atomic<Lane> watched_lane_{Lane::collective};
  std::atomic<std::uint32_t> newest_started_{0};
  std::atomic<int> open_channels_{0};
};

}  // namespace doctor::nccl
