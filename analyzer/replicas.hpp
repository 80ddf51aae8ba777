// Which ranks hold copies of a parameter, and when the copies came to differ.
//
// DDP and DTensor declare copies. Other ranks are only suspected of holding them, because theirs began with
// the same random values.
#pragma once

#include <algorithm>

#include "analyzer/job.hpp"

namespace doctor {

struct Copy {
  const Rank* rank;
  const Parameter* parameter;
};

struct Replicas {
  bool declared = false;
  std::vector<Copy> copies;

  [[nodiscard]] const Parameter& parameter() const { return *copies[0].parameter; }
  [[nodiscard]] std::vector<int> ranks() const {
    std::vector<int> numbers;
    for (const Copy& copy : copies) numbers.push_back(copy.rank->number());
    std::ranges::sort(numbers);
    return numbers;
  }
};

struct Drift {
  const Replicas* set = nullptr;
  const ParameterSample* agreed = nullptr;    // the last time that they did
  const ParameterSample* differed = nullptr;  // the first time since
  const ParameterSample* latest = nullptr;
  std::vector<std::uint64_t> hashes;  // when they first differed
  bool ever_differed = false;

  [[nodiscard]] std::uint32_t step() const { return (agreed != nullptr ? agreed : differed)->step; }
};

// The calls that built its optimizer.
inline std::uint64_t built_by(const Parameter& parameter) {
  return parameter.stack ? parameter.stack->hash : 0;
}

// In the order of the parameters.
std::vector<Replicas> find_replicas(const Job& job);

Drift compare(const Replicas& set);

}  // namespace doctor
