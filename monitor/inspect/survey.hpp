// One round of inspection. It blocks, so it runs in a process of its own.
#pragma once

#include <filesystem>
#include <functional>

#include "analyzer/inspection.hpp"

namespace doctor {

struct Target {
  std::size_t index = 0;  // in the evidence
  bool suspect = false;   // worth its children and its native stacks
};

// Publishes each rank's inspection as soon as it has the states and the Python stacks, and again with the
// native stacks, which can be slow.
void survey(const std::vector<Rank>& ranks, const std::vector<Target>& targets,
            const std::filesystem::path& rings, Duration window,
            const std::function<void(std::size_t, const Inspection&)>& publish);

}  // namespace doctor
