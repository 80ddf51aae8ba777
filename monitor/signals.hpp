#pragma once

#include <csignal>
#include <vector>

#include "analyzer/model.hpp"
#include "monitor/descriptor.hpp"

namespace doctor {

struct Signal {
  int number;
  bool reached_job;  // the terminal sends it to the job as well as to us

  [[nodiscard]] bool asks_to_stop() const { return number != SIGUSR1 && number != SIGUSR2; }
};

// Takes the signals that we pass on, as events, for the rest of the process's life.
class Signals {
 public:
  Signals();

  // The mask that we were started with, which the job should have too.
  [[nodiscard]] const sigset_t& original_mask() const { return original_mask_; }

  // Returns early on a signal, when a child ends, or when one of `descriptors` can be read.
  std::vector<Signal> wait(Duration timeout, const std::vector<int>& descriptors = {});

 private:
  sigset_t original_mask_{};
  Descriptor events_;
};

}  // namespace doctor
