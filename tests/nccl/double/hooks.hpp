// How the double of CUPTI hears from the double of CUDA.
#pragma once

struct DriverHooks {
  void (*on_call)(const char* name, bool entering) = nullptr;
  void (*on_kernel)(const char* name, bool finished) = nullptr;
};
DriverHooks& driver_hooks();
