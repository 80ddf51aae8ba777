#pragma once

#include <cstdint>

namespace doctor::tracer {

// Returns the catalog id of the stack from which the calling thread issues an operation, or zero.
using CallStack = std::uint32_t (*)();

// Registers the tracing kernel for every c10d operator, or for none.
bool register_kernels(CallStack call_stack) noexcept;

}  // namespace doctor::tracer
