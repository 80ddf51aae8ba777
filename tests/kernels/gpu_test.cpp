// These need a GPU, and fail without one. Only scripts/gpu-check runs them.
#include "kernels/gpu.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <thread>

#include "kernels/stream_marker.hpp"
#include "tests/kernels/tensors.hpp"

namespace doctor::kernels::test {
namespace {

using namespace std::chrono_literals;

TEST(OnAGpu, FingerprintsHaveTheBitsOfTheirTwin) {
  const auto halves = random_halves(5'000'000, 3);
  const auto copy = allocate_on_device<std::uint16_t>(halves.size());
  check(cudaMemcpy(copy.get(), halves.data(), halves.size() * 2, cudaMemcpyHostToDevice), "copy");
  std::vector<Tensor> tensors;
  std::vector<Digest> expected;
  for (const Dtype dtype : kDtypes) {
    for (const std::uint64_t count : {0, 1, 3, 1000, 8192, 16'385, 65'536, 2'000'003}) {
      for (const std::size_t offset : {0, 2, 8}) {
        tensors.push_back({copy.get() + offset, count, dtype});
        expected.push_back(fingerprint_on_cpu({halves.data() + offset, count, dtype}));
      }
    }
  }
  const Fingerprinter fingerprinter(tensors);
  std::vector<Digest> digests(tensors.size());
  for (int launch = 0; launch < 2; ++launch) {
    fingerprinter.launch(digests.data(), nullptr);
    check(cudaDeviceSynchronize(), "wait");
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      EXPECT_EQ(digests[i].hash, expected[i].hash) << i;
      EXPECT_EQ(digests[i].not_finite, expected[i].not_finite) << i;
    }
  }
}

TEST(OnAGpu, AMarkerInSharedMemoryWaitsForASpinThatEnds) {
  constexpr std::size_t kBytes = 65536;
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream), "stream");
  void* pages = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  auto* word = static_cast<std::atomic<std::uint64_t>*>(pages) + 5;
  const cuda::StreamMarker marker({static_cast<std::byte*>(pages), kBytes}, word);

  ASSERT_TRUE(marker.place(stream, 1));
  spin(3s, stream);
  ASSERT_TRUE(marker.place(stream, 2));
  while (*word == 0) std::this_thread::sleep_for(1ms);
  std::this_thread::sleep_for(100ms);
  EXPECT_EQ(*word, 1U);
  check(cudaStreamSynchronize(stream), "wait");
  EXPECT_EQ(*word, 2U);
}

}  // namespace
}  // namespace doctor::kernels::test
