// Breaks ties by comparing each rank with its own earlier steps.
//
// Training is a loop, so a rank's operations follow one another in a routine. A rank breaks its routine
// when one follows another in a way that it never did before. The end of a loop or the first evaluation
// does that to everyone, so a break counts only if the other ranks in the tie did not make it too.
#pragma once

#include <optional>
#include <vector>

#include "analyzer/model.hpp"

namespace doctor {

struct Suspect {
  const Rank* rank;
  const Operation* operation;  // where the disagreement showed
};

struct Break {
  int rank;
  const Operation* operation;  // the first that was out of routine
};

// The one suspect that has just broken its routine, if the evidence points to one and no other.
std::optional<Break> who_broke_routine(const std::vector<Suspect>& suspects);

// For suspects that issued the same thing from the same line with different arguments: the one whose
// arguments changed, if they had always been the same before.
std::optional<Break> who_changed_arguments(const std::vector<Suspect>& suspects);

// The suspect's recent break, if it made one.
const Operation* recent_break(const Suspect& suspect);
// Whether that break is the operation in question.
bool breaks_routine_here(const Suspect& suspect);

}  // namespace doctor
