#pragma once

#include "repro/shrink/program.hpp"

namespace doctor {

// The evidence that `run` would have of the program's script, once it has gone as far as it can.
Evidence rehearse(const Program& program);

}  // namespace doctor
