#pragma once

#include "tracer/ring/call.hpp"

namespace doctor::tracer {

// Gives a call the stack from which the calling thread issues it, and a label if it has one of its own.
using Locate = void (*)(Call&);

// Registers the tracing kernel for every c10d operator, or for none.
bool register_kernels(Locate locate) noexcept;

}  // namespace doctor::tracer
