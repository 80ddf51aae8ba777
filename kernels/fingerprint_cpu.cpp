#include <algorithm>
#include <stdexcept>

#include "kernels/fingerprint.hpp"

#ifdef __x86_64__
#define DOCTOR_FOR_EACH_VECTOR_WIDTH [[gnu::target_clones("arch=x86-64-v4", "avx2", "default")]]
#else
#define DOCTOR_FOR_EACH_VECTOR_WIDTH
#endif

namespace doctor::kernels {
namespace {

// Few enough that a 16-bit count of them cannot overflow.
constexpr std::uint32_t kPairsAtOnce = 16384;

// mix_pair() and count_not_finite() in a form that the compiler vectorises: whole pairs in 64-bit lanes, with
// both keys advanced by addition and the counts of a pair's four halves kept side by side.
DOCTOR_FOR_EACH_VECTOR_WIDTH void add_pairs(const std::byte* bytes, std::uint64_t first, std::uint32_t pairs,
                                            Dtype dtype, Digest& digest) {
  constexpr std::uint64_t kBothWords = 0x1'00000001;
  const std::uint64_t exponents = exponents_of(dtype) * kBothWords;
  const std::uint64_t ones = exponent_ones_of(dtype) * kBothWords;
  std::uint64_t low_key = (first + 1) * kLowStep;
  std::uint64_t high_key = (first + 1) * kHighStep;
  std::uint64_t products = 0;
  std::uint64_t wholes = 0;
  std::uint64_t highs = 0;
  std::uint64_t counts = 0;
  for (std::uint32_t i = 0; i < pairs; ++i, low_key += kLowStep, high_key += kHighStep) {
    std::uint64_t pair = 0;
    std::memcpy(&pair, bytes + std::size_t{i} * 8, sizeof pair);
    products += ((pair ^ low_key) & 0xffffffff) * ((pair >> 32 ^ high_key) & 0xffffffff);
    wholes += pair;
    highs += pair >> 32;
    counts += ((pair & exponents) + ones) >> 15 & 0x0001'0001'0001'0001;
  }
  digest.hash += products + (wholes << 32) + highs;
  for (; counts != 0; counts >>= 16) digest.not_finite += counts & 0xffff;
}

}  // namespace

Digest fingerprint_on_cpu(const Tensor& tensor) {
  if (!is_supported(tensor.dtype))
    throw std::invalid_argument("a fingerprint takes float32, bfloat16 or float16");
  const std::uint64_t pairs = bytes_of(tensor) / 8;
  Digest digest{};
  for (std::uint64_t first = 0; first < pairs; first += kPairsAtOnce) {
    add_pairs(static_cast<const std::byte*>(tensor.data) + first * 8, first,
              static_cast<std::uint32_t>(std::min<std::uint64_t>(pairs - first, kPairsAtOnce)), tensor.dtype,
              digest);
  }
  if (bytes_of(tensor) % 8 != 0) add_pair_slowly(tensor, pairs, digest);
  return digest;
}

}  // namespace doctor::kernels
