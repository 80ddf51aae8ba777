// A rank that catches an exception within a sharded model's forward leaves the others in the next gather. By
// the collectives alone it has skipped or repeated a layer, which calls for another fix.
#pragma once

#include "analyzer/cause/skipped_module.hpp"

namespace doctor {

// `split` is the first row whose modules differ.
std::optional<Skip> find_abandoned_forward(const Lineup& lineup, std::size_t split);

}  // namespace doctor
