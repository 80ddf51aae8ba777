// A look inside a rank's process, and those that it started, over about a second of a stall.
#pragma once

#include "analyzer/model.hpp"

namespace doctor {

// What the kernel had a thread doing for most of that time. Stored in dumps: never renumber.
enum class ThreadState : std::uint8_t {
  unknown,
  running,
  sleeping,
  lock,
  io,
  child,
  uninterruptible,
  stopped
};

struct InspectedThread {
  int id = 0;
  std::string name;
  ThreadState state = ThreadState::unknown;
  std::string file;      // that it is blocked on: a path, "pipe" or "socket"
  int busy_percent = 0;  // running or ready to run
  int wakes_per_second = 0;
  std::uint64_t total_read = 0;  // bytes, in its life
  std::uint64_t total_written = 0;
  std::uint64_t read = 0;  // within Inspection::span
  std::uint64_t written = 0;
  std::vector<Frame> python;  // a typical sample, innermost first
  std::size_t lasting = 0;    // how many of those calls, from the outermost, never returned
  bool moved = false;         // the samples differed
  std::vector<Frame> native;
};

struct InspectedProcess {
  int pid = 0;
  bool gil_held = false;
  std::vector<InspectedThread> threads;  // the main thread first; idle native threads are left out
};

struct Inspection {
  Time taken{};     // when it began
  Duration span{};  // back to the inspection before it in the same stall, if there was one
  bool ptrace_denied = false;
  std::vector<InspectedProcess> processes;  // the rank's own first
};

// Null unless the rank has been inspected since it last made progress.
inline const Inspection* fresh_inspection(const Rank* rank) {
  const bool fresh = rank != nullptr && rank->inspection && rank->inspection->taken >= rank->last_progress;
  return fresh ? rank->inspection.get() : nullptr;
}

}  // namespace doctor
