#pragma once

#include <filesystem>
#include <map>

#include "monitor/inspect/task.hpp"

namespace doctor {

// Watches one process for a moment: asks for its Python stacks, and samples its threads meanwhile.
class Observation {
 public:
  Observation(pid_t pid, std::filesystem::path rings);

  void sample();
  [[nodiscard]] bool awaits_answer() const { return asked_ && !python_; }
  // Bytes read and written are counted from `earlier`, where that has the thread.
  [[nodiscard]] InspectedProcess result(const Inspection* earlier) const;

 private:
  struct Task {
    TaskCounters at_start;
    std::map<std::pair<ThreadState, std::string>, int> seen;
  };
  void add_state(const Task& task, const Inspection* earlier, InspectedThread& thread) const;

  pid_t pid_;
  std::filesystem::path rings_;
  Time began_;
  std::map<pid_t, Task> tasks_;
  bool asked_ = false;
  std::optional<InspectedProcess> python_;
};

}  // namespace doctor
