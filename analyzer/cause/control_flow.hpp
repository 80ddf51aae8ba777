// Why two sides of a job are at different places in their code: one ran out of data, left a loop, or took
// a branch that the other did not. Each rule needs evidence of its own, and where none has any the finding
// is left as it was.
#pragma once

#include "analyzer/finding.hpp"
#include "analyzer/routine.hpp"

namespace doctor {

// Ranks that went the same way, and one of them to judge by. Its operation is null if it has left the job.
struct Path {
  std::vector<int> ranks;
  Suspect one;
};

// Adds the cause to the summary, and gives its fix. The culprits, if there are any, are `first`. Returns the
// ranks that the cause alone shows to be at fault, if it does.
std::vector<int> explain_paths(const Path& first, const Path& second, const Sources& sources,
                               Finding& finding);

}  // namespace doctor
