// How the monitor asks a Python process for its stacks.
//
// It sends kRequest to the thread named kResponder, and to no other. The answer appears by rename in the
// rings folder: as PID.stacks from responder.py or, while the GIL cannot be had, as PID.frozen.
#pragma once

#include <csignal>

namespace doctor::stacks {

constexpr const char* kResponder = "nccl-doctor";
// Ignored by default, so one that goes astray does nothing.
constexpr int kRequest = SIGURG;

}  // namespace doctor::stacks
