#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace doctor::ring {

// The fields of /proc/PID/stat that identify a process and say how it is.
struct ProcStat {
  char state;
  pid_t parent;
  int threads;
  std::uint64_t start_ticks;
  int wait_status;  // meaningful for a zombie
};

std::optional<ProcStat> read_proc_stat(pid_t pid);

// Identifies the calling process's pid namespace.
std::uint64_t pid_namespace();

}  // namespace doctor::ring
