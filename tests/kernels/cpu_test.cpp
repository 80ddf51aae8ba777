#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <set>

#include "tests/kernels/tensors.hpp"

namespace doctor::kernels::test {
namespace {

// The code that the GPU runs for each pair.
Digest pair_by_pair(const Tensor& tensor) {
  Digest digest{};
  for (std::uint64_t place = 0; place * 8 < bytes_of(tensor); ++place) add_pair_slowly(tensor, place, digest);
  return digest;
}

std::uint64_t not_finite_by_value(const std::uint16_t* halves, std::uint64_t count, Dtype dtype) {
  std::uint64_t found = 0;
  for (std::uint64_t i = 0; i < count; ++i) {
    if (dtype == Dtype::float16) {
      found += (halves[i] >> 10 & 31) == 31 ? 1 : 0;
    } else {
      const std::uint32_t bits =
          dtype == Dtype::float32 ? halves[2 * i + 1] << 16 | halves[2 * i] : halves[i] << 16;
      found += std::isfinite(std::bit_cast<float>(bits)) ? 0 : 1;
    }
  }
  return found;
}

TEST(Fingerprint, TheVectorisedTwinAgreesAtEveryLengthAndAlignment) {
  const auto halves = random_halves(300'000, 1);
  for (const Dtype dtype : kDtypes) {
    for (const std::uint64_t count : {0, 1, 2, 3, 5, 31, 64, 67, 1000, 32'767, 65'536, 140'001}) {
      for (std::size_t offset = 0; offset < 4; ++offset) {
        const Tensor tensor{halves.data() + offset, count, dtype};
        const Digest digest = fingerprint_on_cpu(tensor);
        EXPECT_EQ(digest.hash, pair_by_pair(tensor).hash) << count;
        EXPECT_EQ(digest.not_finite, pair_by_pair(tensor).not_finite) << count;
        EXPECT_EQ(digest.not_finite, not_finite_by_value(halves.data() + offset, count, dtype)) << count;
      }
    }
  }
}

TEST(Fingerprint, CountsATensorOfNothingButNaN) {
  const std::vector<std::uint16_t> halves(1'000'000, 0xffff);
  for (const Dtype dtype : kDtypes)
    EXPECT_EQ(fingerprint_on_cpu({halves.data(), 500'000, dtype}).not_finite, 500'000U);
}

TEST(Fingerprint, ChangesWithAnyBitAndWithTheOrder) {
  for (auto halves : {random_halves(203, 2), std::vector<std::uint16_t>(203)}) {
    const Tensor tensor{halves.data(), halves.size(), Dtype::bfloat16};
    std::set hashes{fingerprint_on_cpu(tensor).hash};
    for (std::size_t bit = 0; bit < halves.size() * 16; ++bit) {
      halves[bit / 16] ^= 1 << bit % 16;
      EXPECT_TRUE(hashes.insert(fingerprint_on_cpu(tensor).hash).second) << bit;
      halves[bit / 16] ^= 1 << bit % 16;
    }
    halves[0] = 1;
    const std::uint64_t before = fingerprint_on_cpu(tensor).hash;
    std::swap(halves[0], halves[4]);
    EXPECT_NE(fingerprint_on_cpu(tensor).hash, before);
  }
}

TEST(Fingerprint, RefusesAnotherDtype) {
  EXPECT_THROW(fingerprint_on_cpu({nullptr, 0, Dtype::int64}), std::invalid_argument);
}

}  // namespace
}  // namespace doctor::kernels::test
