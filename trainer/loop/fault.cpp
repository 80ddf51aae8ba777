#include "trainer/loop/fault.hpp"

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <thread>

namespace doctor::train {

void inject_fault(const Options& options, int rank, std::int64_t steps_done) {
  const bool due =
      options.fault == Fault::slow ? steps_done >= options.fault_step : steps_done == options.fault_step;
  if (rank != options.fault_rank || !due) return;
  switch (options.fault) {
    case Fault::none:
      break;
    case Fault::kill:
      std::raise(SIGKILL);
      break;
    case Fault::stop:
      std::raise(SIGSTOP);
      break;
    case Fault::stall:
      while (!options.given.contains("fault_seconds")) pause();
      [[fallthrough]];
    case Fault::slow:
      std::this_thread::sleep_for(std::chrono::duration<double>(options.fault_seconds));
      break;
  }
}

}  // namespace doctor::train
