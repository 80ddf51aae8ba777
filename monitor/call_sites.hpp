#pragma once

#include <vector>

#include "tracer/ring/reader.hpp"

namespace doctor {

// The NCCL layer records a call site as an address in a binary. This gives each such frame its file, line
// and function, while the binary is still the one that ran. Without debug information it has no line.
void name_call_sites(std::vector<ring::Entry>& entries);

}  // namespace doctor
