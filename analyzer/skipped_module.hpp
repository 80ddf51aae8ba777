// Walks back from a conflict to a module that some ranks left out.
//
// Experts are all of one size, so when a rank skips one its next gather pairs silently with the others',
// and the conflict shows several collectives later. A vote there can go to the ranks that skipped. Labels
// prove no fault, but once one is proven they show where it began: at the first position where the
// modules differ, an earlier pass that ran them all says which of them was due.
#pragma once

#include "analyzer/matching.hpp"

namespace doctor {

struct Skip {
  std::optional<Label> due;           // empty if no earlier pass tells, and then nobody is named
  std::vector<Suspect> parties;       // the conflict's, in its order, each with what it issued there
  std::vector<std::size_t> skippers;  // indices into `parties`
};

std::optional<Skip> find_skipped_module(const Conflict& conflict);

}  // namespace doctor
