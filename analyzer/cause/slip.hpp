// Walks back from a conflict to where the ranks' collectives slipped out of line.
//
// One extra scalar all_reduce pairs silently with the others' next, and every later one with its
// neighbour, until the loop ends. So we go back to the last step that all ranks began at the same position,
// and from there forward to the first collective that they issued from different lines or steps.
#pragma once

#include "analyzer/cause/lineup.hpp"

namespace doctor {

// The row at which the ranks `in_camp` parted from all the others, if that shows.
std::optional<std::size_t> find_slip(const Lineup& lineup, const std::vector<bool>& in_camp);

}  // namespace doctor
