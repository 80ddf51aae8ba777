// A thread's registers and stack, copied so that it need not wait while they are unwound.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace doctor {

struct Snapshot {
  std::map<int, std::uint64_t> registers;  // those that are known, by DWARF number
  std::uint64_t program_counter = 0;
  std::uint64_t stack_pointer = 0;
  std::string stack;  // from the stack pointer up
};

// `memory` is the process's /proc/PID/mem. The thread is stopped, for the time of the copy, only where it
// cannot notice. Otherwise /proc gives two of its registers, which are enough for most stacks.
std::optional<Snapshot> take_snapshot(pid_t pid, pid_t thread, int memory);

}  // namespace doctor
