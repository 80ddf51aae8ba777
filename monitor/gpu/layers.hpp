// Which of the layers below c10d a job gets, and the variables that load them.
#pragma once

#include <filesystem>
#include <string>

#include "monitor/variables.hpp"

namespace doctor {

struct GpuOptions {
  std::string nccl = "auto";         // or on, or off
  std::string progress = "markers";  // or kernels, or off
  bool cupti = false;
};

// Under `auto`, where there is an NVIDIA driver.
bool wants_nccl_layer(const GpuOptions& options);

// Each keeps what the user has set. `folder` has our libraries.
Variables nccl_variables(const std::filesystem::path& folder, const GpuOptions& options,
                         const std::string& ras_address);
// Empty, with a message, if CUPTI cannot be had.
Variables cupti_variables(const std::filesystem::path& folder);

}  // namespace doctor
