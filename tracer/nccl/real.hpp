#pragma once

namespace doctor::nccl {

// The definition of `name` that the code at `caller` would have reached without us, or null.
void* find_real(const char* name, const void* caller);

}  // namespace doctor::nccl
