// Walks back from a conflict to a module that some ranks left out, or ran beyond their routine.
//
// Experts are all of one size, so when a rank skips one its next gather pairs silently with the others',
// and the conflict shows several collectives later. A vote there can go to the ranks that skipped. Labels
// prove no fault, but once one is proven they show where it began: at the first position where the
// modules differ, an earlier pass that ran them all says which of them was due.
#pragma once

#include "analyzer/cause/lineup.hpp"

namespace doctor {

struct Skip {
  enum class Deed : std::uint8_t { skipped, added, repeated, abandoned };  // the last is of the whole forward

  std::size_t row = 0;
  std::optional<Label> module;  // empty if no earlier pass tells, and then nobody is named
  Deed deed = Deed::skipped;
  std::vector<std::size_t> doers;  // indices into the lineup's ranks
};

// A module that is new to most ranks may as well be one that the rest should have run.
inline bool are_at_fault(Skip::Deed deed, std::size_t doers, std::size_t ranks) {
  return deed != Skip::Deed::added || 2 * doers <= ranks;
}

// As in "Rank 1 skipped experts.1".
std::string describe_deed(const std::vector<int>& doers, Skip::Deed deed, const std::string& module);

// For a finding whose label is the module's.
void advise_on_deed(Skip::Deed deed, Traits traits, Finding& finding);

std::optional<Skip> find_skipped_module(const Lineup& lineup);

}  // namespace doctor
