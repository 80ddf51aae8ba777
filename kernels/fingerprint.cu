#include "kernels/gpu.hpp"

namespace doctor::kernels {
namespace {

constexpr unsigned kThreads = 256;
constexpr unsigned kLoadsInFlight = 8;
constexpr std::uint64_t kPairsInRound = kThreads * kLoadsInFlight * 2;
constexpr std::uint64_t kPairsInPiece = kPairsInRound * 4;

__device__ std::uint64_t sum_over_warp(unsigned long long value) {
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_down_sync(0xffffffff, value, distance);
  return value;
}

// All of a round's loads are issued before any is used, which is what fills the memory bus.
__device__ void add_round(const Tensor& tensor, std::uint64_t first_pair, Digest& digest) {
  const uint4* quads = static_cast<const uint4*>(tensor.data) + first_pair / 2 + threadIdx.x;
  uint4 loaded[kLoadsInFlight];
#pragma unroll
  for (unsigned i = 0; i < kLoadsInFlight; ++i) loaded[i] = __ldcs(quads + i * kThreads);
  std::uint32_t not_finite = 0;
#pragma unroll
  for (unsigned i = 0; i < kLoadsInFlight; ++i) {
    const std::uint64_t place = first_pair + 2 * (threadIdx.x + i * kThreads);
    const uint4 words = loaded[i];
    digest.hash += mix_pair(words.x, words.y, place) + mix_pair(words.z, words.w, place + 1);
    not_finite += count_not_finite(words.x, tensor.dtype) + count_not_finite(words.y, tensor.dtype) +
                  count_not_finite(words.z, tensor.dtype) + count_not_finite(words.w, tensor.dtype);
  }
  digest.not_finite += not_finite;
}

__global__ void __launch_bounds__(kThreads)
    fingerprint_pieces(const Fingerprinter::Piece* pieces, Digest* digests) {
  const Fingerprinter::Piece piece = pieces[blockIdx.x];
  const std::uint64_t bytes = bytes_of(piece.tensor);
  const std::uint64_t end = min(piece.first_pair + kPairsInPiece, (bytes + 7) / 8);
  Digest digest{};
  std::uint64_t next = piece.first_pair;
  if (reinterpret_cast<std::uintptr_t>(piece.tensor.data) % sizeof(uint4) == 0) {
    for (; next + kPairsInRound <= min(end, bytes / 8); next += kPairsInRound)
      add_round(piece.tensor, next, digest);
  }
  for (next += threadIdx.x; next < end; next += kThreads) add_pair_slowly(piece.tensor, next, digest);

  // One atomic add for a block: a large tensor's blocks all add to the same word.
  __shared__ Digest of_warps[kThreads / 32];
  const Digest of_warp{sum_over_warp(digest.hash), sum_over_warp(digest.not_finite)};
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = of_warp;
  __syncthreads();
  if (threadIdx.x != 0) return;
  Digest total{};
  for (const Digest& part : of_warps) total = {total.hash + part.hash, total.not_finite + part.not_finite};
  atomicAdd(reinterpret_cast<unsigned long long*>(&digests[piece.index].hash), total.hash);
  if (total.not_finite != 0)
    atomicAdd(reinterpret_cast<unsigned long long*>(&digests[piece.index].not_finite), total.not_finite);
}

}  // namespace

Fingerprinter::Fingerprinter(const std::vector<Tensor>& tensors) : tensor_count_(tensors.size()) {
  std::vector<Piece> pieces;
  for (std::uint32_t index = 0; index < tensors.size(); ++index) {
    const Tensor& tensor = tensors[index];
    if (!is_supported(tensor.dtype))
      throw std::invalid_argument("a fingerprint takes float32, bfloat16 or float16");
    for (std::uint64_t pair = 0; pair * 8 < bytes_of(tensor); pair += kPairsInPiece)
      pieces.push_back({tensor, pair, index});
  }
  piece_count_ = pieces.size();
  digests_ = allocate_on_device<Digest>(tensor_count_ + 1);
  pieces_ = allocate_on_device<Piece>(piece_count_ + 1);
  check(cudaMemcpy(pieces_.get(), pieces.data(), piece_count_ * sizeof(Piece), cudaMemcpyHostToDevice),
        "cannot copy to the GPU");
  // From pageable memory the copy may still be under way, and a non-blocking stream would not wait for it.
  check(cudaStreamSynchronize(nullptr), "cannot copy to the GPU");
  // A kernel's first launch loads it, and that can wait for whatever is running, such as a collective.
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, fingerprint_pieces), "cannot load the fingerprint kernel");
}

void Fingerprinter::launch(Digest* digests, cudaStream_t stream) const {
  const std::size_t bytes = tensor_count_ * sizeof(Digest);
  check(cudaMemsetAsync(digests_.get(), 0, bytes, stream), "cannot clear the fingerprints");
  if (piece_count_ > 0)
    fingerprint_pieces<<<piece_count_, kThreads, 0, stream>>>(pieces_.get(), digests_.get());
  check(cudaGetLastError(), "cannot launch the fingerprint kernel");
  check(cudaMemcpyAsync(digests, digests_.get(), bytes, cudaMemcpyDefault, stream),
        "cannot copy the fingerprints");
}

}  // namespace doctor::kernels
