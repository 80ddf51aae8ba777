// The kernels. Each call queues its work on the stream and returns, and throws std::runtime_error if CUDA
// refuses it.
#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/fingerprint.hpp"

namespace doctor::kernels {

inline void check(cudaError_t error, const char* doing) {
  if (error != cudaSuccess) throw std::runtime_error(std::string(doing) + ": " + cudaGetErrorString(error));
}

struct FreeOnDevice {
  void operator()(void* memory) const { cudaFree(memory); }
};
template <typename Value>
using OnDevice = std::unique_ptr<Value, FreeOnDevice>;

template <typename Value>
OnDevice<Value> allocate_on_device(std::size_t count) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(Value)), "cannot allocate on the GPU");
  return OnDevice<Value>(static_cast<Value*>(memory));
}

// Takes the fingerprints of many tensors on the current device in one launch, as often as asked.
class Fingerprinter {
 public:
  // A stretch of one tensor, for one block of threads.
  struct Piece {
    Tensor tensor;
    std::uint64_t first_pair;
    std::uint32_t index;
  };

  explicit Fingerprinter(const std::vector<Tensor>& tensors);

  // Copies one digest for each tensor to `digests`. Nothing waits for the device if that memory is pinned.
  void launch(Digest* digests, cudaStream_t stream) const;

 private:
  std::size_t tensor_count_;
  std::size_t piece_count_ = 0;
  OnDevice<Piece> pieces_;
  OnDevice<Digest> digests_;
};

constexpr std::chrono::minutes kLongestSpin{10};

// Holds the stream for that long, as a stuck kernel would. It is bounded so that a rehearsal cannot wedge a
// GPU.
void spin(std::chrono::nanoseconds duration, cudaStream_t stream);

}  // namespace doctor::kernels
