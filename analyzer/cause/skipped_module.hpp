// Walks back from a conflict to a module that some ranks left out.
//
// Experts are all of one size, so when a rank skips one its next gather pairs silently with the others',
// and the conflict shows several collectives later. A vote there can go to the ranks that skipped. Labels
// prove no fault, but once one is proven they show where it began: at the first position where the
// modules differ, an earlier pass that ran them all says which of them was due.
#pragma once

#include "analyzer/cause/lineup.hpp"

namespace doctor {

struct Skip {
  std::size_t row = 0;
  std::optional<Label> module;        // empty if no earlier pass tells, and then nobody is named
  bool is_new = false;                // no earlier pass ran it, and the culprits are the few that now do
  std::vector<std::size_t> culprits;  // indices into the lineup's ranks
};

std::optional<Skip> find_skipped_module(const Lineup& lineup);

}  // namespace doctor
