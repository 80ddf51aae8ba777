// Why two sides of a job are at different places in their code: one ran out of data, left a loop, or took
// a branch that the other did not. Each rule needs evidence of its own, and where none has any the finding
// is left as it was.
#pragma once

#include "analyzer/cause/statements.hpp"
#include "analyzer/finding.hpp"

namespace doctor {

// Adds the cause to the summary, and gives its fix. The culprits, if there are any, are `first`. Returns the
// ranks that the cause alone shows to be at fault, if it does.
std::vector<int> explain_paths(const Path& first, const Path& second, const Sources& sources,
                               Finding& finding);

// Whether the rank issued its operation's line in the step before, too.
bool is_in_each_step(const Path& path);

}  // namespace doctor
