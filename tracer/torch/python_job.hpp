#pragma once

#include <cstdint>

namespace doctor::tracer {

// The catalog id of the calling thread's Python stack, or zero if it has none or the catalog is full.
std::uint32_t intern_call_stack();

}  // namespace doctor::tracer
