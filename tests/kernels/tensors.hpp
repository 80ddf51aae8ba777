#pragma once

#include <random>
#include <vector>

#include "kernels/fingerprint.hpp"

namespace doctor::kernels::test {

constexpr std::array kDtypes{Dtype::float32, Dtype::bfloat16, Dtype::float16};

// Random bits, so that some values of each dtype are not finite.
inline std::vector<std::uint16_t> random_halves(std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<std::uint16_t> halves(count);
  for (std::uint16_t& half : halves) half = static_cast<std::uint16_t>(random());
  return halves;
}

}  // namespace doctor::kernels::test
