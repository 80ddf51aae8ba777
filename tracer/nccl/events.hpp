// What NCCL's profiler events mean for the ring.
#pragma once

#include <optional>

#include "tracer/nccl/abi.hpp"
#include "tracer/nccl/membership.hpp"
#include "tracer/nccl/queue.hpp"

namespace doctor::nccl {

// One for each communicator. They are never freed, as NCCL's threads may report after its end.
struct Context {
  Communicator communicator;
  std::optional<Queue> queue;
  std::optional<void*> chained;  // the other plugin's context, if it took the communicator
};

// What is kept of an event for its stop and for its children.
struct Event {
  Context* context = nullptr;
  void* chained = nullptr;  // the other plugin's handle
  void* stream = nullptr;
  std::uint32_t batch = 0;  // zero if its progress is not followed
  std::uint16_t type = 0;
  std::uint16_t unrecorded = 0;  // a message whose peer only its launch will tell
};

// `parent` is empty if it is none of ours, or too old.
void on_start(int version, const Descriptor& descriptor, const std::optional<Event>& parent, Event& event);
void on_stop(const Event& event);

}  // namespace doctor::nccl
