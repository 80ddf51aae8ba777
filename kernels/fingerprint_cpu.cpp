#include <algorithm>
#include <stdexcept>

#include "kernels/fingerprint.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace doctor::kernels {
namespace {

#ifdef __x86_64__
using Words = std::uint32_t __attribute__((vector_size(32)));
using Pairs = std::uint64_t __attribute__((vector_size(32)));

// mix_pair() and count_not_finite() on four pairs at once. Returns how many pairs it has added.
[[gnu::target("avx2")]] std::uint64_t add_pairs_with_avx2(const Tensor& tensor, Digest& digest) {
  constexpr std::uint64_t kBytesBetweenSums = 1 << 16;  // so that a 16-bit count cannot overflow
  constexpr std::uint64_t kPrefetched = 2048;
  const auto* bytes = static_cast<const char*>(tensor.data);
  const std::uint64_t end = bytes_of(tensor) / sizeof(Words) * sizeof(Words);
  const std::uint32_t exponents = exponents_of(tensor.dtype);
  const std::uint32_t ones = exponent_ones_of(tensor.dtype);
  const Words steps{kLowStep, kHighStep, kLowStep, kHighStep, kLowStep, kHighStep, kLowStep, kHighStep};
  Words even = Words{0, 0, 1, 1, 2, 2, 3, 3} * steps + Words{kLowStart, kHighStart, kLowStart, kHighStart,
                                                             kLowStart, kHighStart, kLowStart, kHighStart};
  Pairs hashes{};
  for (std::uint64_t at = 0; at < end;) {
    Words counts{};
    for (const std::uint64_t stop = std::min(at + kBytesBetweenSums, end); at < stop; at += sizeof(Words)) {
      Words words;
      std::memcpy(&words, bytes + at, sizeof words);
      __builtin_prefetch(bytes + std::min(at + kPrefetched, end));
      const auto keyed = __m256i(words ^ even ^ even >> kKeyShift);
      hashes += Pairs(_mm256_mul_epu32(keyed, _mm256_srli_epi64(keyed, 32))) +
                Pairs(_mm256_shuffle_epi32(__m256i(words), _MM_SHUFFLE(2, 3, 0, 1)));
      counts += ((words & exponents) + ones) >> 15 & 0x10001;
      even += steps * 4;
    }
    for (int lane = 0; lane < 8; ++lane) digest.not_finite += (counts[lane] >> 16) + (counts[lane] & 0xffff);
  }
  for (int lane = 0; lane < 4; ++lane) digest.hash += hashes[lane];
  return end / 8;
}
#endif

}  // namespace

Digest fingerprint_on_cpu(const Tensor& tensor) {
  if (!is_supported(tensor.dtype))
    throw std::invalid_argument("a fingerprint takes float32, bfloat16 or float16");
  Digest digest{};
  std::uint64_t place = 0;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) place = add_pairs_with_avx2(tensor, digest);
#endif
  for (; place * 8 < bytes_of(tensor); ++place) add_pair_slowly(tensor, place, digest);
  return digest;
}

}  // namespace doctor::kernels
