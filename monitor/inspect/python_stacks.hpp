// The monitor's side of tracer/stacks/protocol.hpp.
#pragma once

#include <sys/types.h>

#include <filesystem>

#include "analyzer/inspection.hpp"

namespace doctor {

// Returns false if the process has no responder.
bool request_python_stacks(pid_t pid, const std::filesystem::path& rings);

// The Python threads, with their ids, names and stacks, once the process has answered.
std::optional<InspectedProcess> take_python_stacks(pid_t pid, const std::filesystem::path& rings);

}  // namespace doctor
