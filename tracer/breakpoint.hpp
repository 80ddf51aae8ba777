// `replay --break`: the one case in which the tracer blocks, because the user has asked it to.
#pragma once

#include <string_view>

#include "tracer/ring/writer.hpp"

namespace doctor::tracer {

// Takes this rank's breakpoint, if it has one, from NCCL_DOCTOR_BREAK. That is a list of six numbers for each
// rank: the rank, the step, the kind of operation, its count, and then either how many such came before it in
// that step or its position. The other is -1. `identity` is the text of the rank's identity entry.
void arm_breakpoint(std::string_view identity);

// If the call is the breakpoint's, makes the file held-RANK among the rings, and waits until that is removed.
void hold_at_breakpoint(ring::Writer& writer, const Call& call);

}  // namespace doctor::tracer
