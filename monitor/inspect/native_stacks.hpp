#pragma once

#include "analyzer/inspection.hpp"

namespace doctor {

// Unwinds the process's threads with libdw, from what its own files hold: nothing is fetched.
// Returns false if we have no right to.
bool add_native_stacks(InspectedProcess& process);

}  // namespace doctor
