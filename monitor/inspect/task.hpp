// What /proc says about a thread, which it tells without disturbing it.
#pragma once

#include <sys/types.h>

#include "analyzer/inspection.hpp"

namespace doctor {

struct TaskState {
  ThreadState state = ThreadState::unknown;
  std::string file;
  // Whether a ptrace stop would go unnoticed. Some calls, such as epoll_wait, fail with EINTR after one.
  bool may_be_stopped = false;
  std::uint64_t stack_pointer = 0;  // zero while it runs, and without ptrace rights
  std::uint64_t program_counter = 0;
};

struct TaskCounters {
  Duration runnable{};
  std::uint64_t wakes = 0;
  std::uint64_t read = 0;
  std::uint64_t written = 0;
};

// The main thread comes first.
std::vector<pid_t> threads_of(pid_t pid);
TaskState state_of_task(pid_t pid, pid_t thread);
TaskCounters counters_of_task(pid_t pid, pid_t thread);

}  // namespace doctor
