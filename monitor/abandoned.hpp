// The rings of a job whose monitor was killed. The job runs on and keeps writing them.
#pragma once

#include <filesystem>

#include "analyzer/read/dump.hpp"

namespace doctor {

// Brings the dump up to date from its abandoned rings, with the two looks that a proof needs.
void add_abandoned_rings(Dump& dump);

// For each abandoned folder whose processes have all ended: moves what it holds into its dump, and frees
// the shared memory.
void salvage_abandoned_rings();

}  // namespace doctor
