// NCCL's RAS service, which knows which of a job's processes still answer.
//
// Every job on a host listens at the same default address, and any one of them may answer there. So a job
// gets an address of its own, unless the user has given it one.
#pragma once

#include <string>

#include "monitor/descriptor.hpp"

namespace doctor {

class RasAddress {
 public:
  RasAddress();

  // As NCCL_RAS_ADDR takes it. Empty if none could be had.
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
  Descriptor reservation_;
};

// At most 64 KiB of it, within about 20 s. Empty if nothing answers.
std::string ras_status(const std::string& address);

}  // namespace doctor
