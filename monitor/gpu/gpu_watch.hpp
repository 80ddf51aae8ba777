// Gathers what NVML and NCCL's RAS service know. Either can block for good when a GPU is in trouble, so a
// child process asks them.
#pragma once

#include "analyzer/model.hpp"
#include "monitor/descriptor.hpp"

namespace doctor {

class GpuWatch {
 public:
  explicit GpuWatch(const std::string& ras_address);
  GpuWatch(const GpuWatch&) = delete;
  GpuWatch& operator=(const GpuWatch&) = delete;
  ~GpuWatch();

  // Asks for the RAS status when the job is stalled, and adds what has come in. Returns whether anything has.
  bool tick(Evidence& evidence, Time now);
  // Gives a fault that has just ended the job a moment to come in.
  void finish(RunFacts& facts);

 private:
  bool receive(RunFacts& facts);

  pid_t child_ = 0;
  Descriptor link_;  // open while the child lives
  std::string received_;
  Time asked_{};
};

}  // namespace doctor
