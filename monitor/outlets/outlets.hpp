// Where a run's findings go apart from the terminal and report.json. None of these may hold up the monitor or
// stop the job. A file that cannot be written is complained of once.
#pragma once

#include "monitor/outlets/finding_command.hpp"
#include "monitor/outlets/metrics.hpp"
#include "monitor/outlets/options.hpp"
#include "monitor/outlets/termination_message.hpp"
#include "monitor/watch.hpp"

namespace doctor {

class Outlets {
 public:
  Outlets(const OutletOptions& options, Children& children);

  // After each tick, and with `is_last` after the last report.
  void follow(const Watch& watch, bool is_last);
  // Whether a command of the user's is still at work.
  bool is_busy() {
    command_.reap();
    return command_.is_busy();
  }

 private:
  const Finding* take_news(const Watch& watch, const Report& report, bool is_last);

  bool warnings_too_;
  FindingCommand command_;
  MetricsFile metrics_;
  TerminationMessage termination_;
  std::set<std::string> passed_on_;
};

}  // namespace doctor
