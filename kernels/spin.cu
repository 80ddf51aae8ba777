#include <algorithm>

#include "kernels/gpu.hpp"

namespace doctor::kernels {
namespace {

__device__ std::uint64_t nanoseconds_now() {
  std::uint64_t time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// The count of naps ends it even if the clock stands still or is set back.
__global__ void spin_for(std::uint64_t nanoseconds) {
  constexpr unsigned kNap = 100'000;
  const std::uint64_t began = nanoseconds_now();
  for (std::uint64_t naps = 0; naps < nanoseconds / kNap * 4 && nanoseconds_now() - began < nanoseconds;
       ++naps)
    __nanosleep(kNap);
}

}  // namespace

void spin(std::chrono::nanoseconds duration, cudaStream_t stream) {
  spin_for<<<1, 1, 0, stream>>>(std::clamp<std::chrono::nanoseconds>(duration, {}, kLongestSpin).count());
  check(cudaGetLastError(), "cannot launch the spin kernel");
}

}  // namespace doctor::kernels
