// The fingerprint beside a copy of the same bytes, in turns: on the CPU, and on the GPU if there is one. A
// copy's bandwidth counts what it reads and what it writes.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <vector>

#include "kernels/fingerprint.hpp"
#ifdef DOCTOR_GPU
#include "kernels/gpu.hpp"
#endif

namespace {

using namespace doctor;
using namespace doctor::kernels;

constexpr int kTurns = 15;
constexpr std::array kDtypes{std::pair("float32", Dtype::float32), std::pair("bfloat16", Dtype::bfloat16),
                             std::pair("float16", Dtype::float16)};

double seconds_of(const std::function<void()>& work) {
  const auto began = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

void compare(const char* place, const char* dtype, double bytes, const std::function<void()>& fingerprint,
             const std::function<void()>& copy) {
  std::vector<double> ours;
  std::vector<double> theirs;
  for (int turn = 0; turn < kTurns; ++turn) {
    ours.push_back(bytes / seconds_of(fingerprint) / 1e9);
    theirs.push_back(2 * bytes / seconds_of(copy) / 1e9);
  }
  std::ranges::sort(ours);
  std::ranges::sort(theirs);
  std::printf("%s %-8s  fingerprint %7.1f GB/s  copy %7.1f GB/s  ratio %.2f\n", place, dtype,
              ours[kTurns / 2], theirs[kTurns / 2], ours[kTurns / 2] / theirs[kTurns / 2]);
}

Tensor tensor_of(const void* data, std::size_t bytes, Dtype dtype) {
  return {data, bytes / (dtype == Dtype::float32 ? 4 : 2), dtype};
}

void on_the_cpu() {
  constexpr std::size_t kBytes = std::size_t{512} << 20;
  const std::vector<char> from(kBytes, 1);
  std::vector<char> to(kBytes, 2);
  for (const auto& [name, dtype] : kDtypes) {
    const Tensor tensor = tensor_of(from.data(), kBytes, dtype);
    compare(
        "CPU", name, kBytes, [&] { fingerprint_on_cpu(tensor); },
        [&] { std::memcpy(to.data(), from.data(), kBytes); });
  }
}

#ifdef DOCTOR_GPU
void on_the_gpu() {
  constexpr std::size_t kTensors = 256;
  constexpr std::size_t kEach = 16 << 20;
  if (int gpus = 0; cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) {
    std::puts("GPU: there is none");
    return;
  }
  const auto from = allocate_on_device<char>(kTensors * kEach);
  const auto to = allocate_on_device<char>(kTensors * kEach);
  const auto digests = allocate_on_device<Digest>(kTensors);
  check(cudaMemset(from.get(), 1, kTensors * kEach), "fill");
  const auto wait = [] { check(cudaDeviceSynchronize(), "wait"); };
  for (const auto& [name, dtype] : kDtypes) {
    std::vector<Tensor> tensors;
    for (std::size_t i = 0; i < kTensors; ++i)
      tensors.push_back(tensor_of(from.get() + i * kEach, kEach, dtype));
    const Fingerprinter fingerprinter(tensors);
    compare(
        "GPU", name, kTensors * kEach, [&] { fingerprinter.launch(digests.get(), nullptr), wait(); },
        [&] { cudaMemcpyAsync(to.get(), from.get(), kTensors * kEach, cudaMemcpyDeviceToDevice), wait(); });
  }
}
#endif

}  // namespace

int main() try {
  on_the_cpu();
#ifdef DOCTOR_GPU
  on_the_gpu();
#endif
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
