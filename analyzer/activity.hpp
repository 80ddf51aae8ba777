// What an inspected thread is doing, and where in the user's code.
#pragma once

#include <span>
#include <string_view>

#include "analyzer/inspection.hpp"

namespace doctor {

enum class Doing : std::uint8_t {
  unknown,
  stopped,
  holding_gil,
  waiting_for_gil,
  waiting_for_loader,
  waiting_for_thread,  // to end, or to deliver through a queue or a future
  waiting_for_child,
  waiting_on_store,
  has_returned,  // from the function that a launcher gave it, which keeps the process until all have
  making_progress,
  spinning,
  sleeping,
  blocked_on_lock,
  blocked_on_io,
};

// It points into the rank's inspection.
struct Activity {
  const InspectedProcess* process = nullptr;
  const InspectedThread* thread = nullptr;
  Doing doing = Doing::unknown;
  std::string role;               // "main thread", "DataLoader worker", "thread prefetch" and so on
  std::string state;              // completes "it is ..."
  std::span<const Frame> python;  // without the frames that it inherited at a fork
  std::optional<Frame> location;  // in the innermost of the user's functions that it does not return from
  bool loads_data = false;        // it is a DataLoader's worker
  bool idle = false;              // it has no work, or is a library's own affair

  [[nodiscard]] bool is_main() const { return thread == process->threads.data(); }
};

// Of every inspected thread, the rank's main thread first. Empty unless it has a fresh inspection.
std::vector<Activity> activities_of(const Rank* rank);

// Whether a native frame is in CPython or one of its own modules.
bool is_interpreters(const Frame& frame);

// `file` is the end of a path. Without a function, any will do.
bool passes_through(std::span<const Frame> frames, std::string_view file, std::string_view function = "");

}  // namespace doctor
