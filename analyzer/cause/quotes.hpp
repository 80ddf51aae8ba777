// The lines of a log that a finding rests on.
#pragma once

#include "analyzer/diagnose/situation.hpp"

namespace doctor {

// "job.log:12: its text".
std::string quote(const LogLine& line);

// Adds to the clues the culprits' lines, one for each other side, and those about the job as a whole.
void quote_log(const Situation& situation, Finding& finding);

}  // namespace doctor
