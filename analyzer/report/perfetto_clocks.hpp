// Puts ranks whose clocks cannot be compared on one axis.
#pragma once

#include <vector>

#include "analyzer/model.hpp"

namespace doctor::perfetto {

struct Excerpt {
  const Rank* rank = nullptr;
  std::vector<const Operation*> operations;  // the latest, oldest first
  Duration shift{};                          // from its clock to the trace's
};

// Logs may give an operation no time.
inline bool is_timed(const Operation* op) {
  return op->issued != Time{};
}

// Sets the shifts so that the earliest operation is at zero. Returns the number of clocks.
std::size_t align_clocks(std::vector<Excerpt>& excerpts);

}  // namespace doctor::perfetto
