#pragma once

#include "repro/replay/setup.hpp"

namespace doctor {

// Runs the job again, and says how the two runs compare. Returns whether the recorded outcome came about
// again. Throws UnusableInput if the job cannot be started, or the user does not agree to it.
bool replay(const Course& recorded, const ReplayOptions& options);

}  // namespace doctor
