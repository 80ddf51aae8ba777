// Evidence from a job that nothing of ours watched: Flight Recorder dumps and logs.
//
// It has no steps, no clock that ranks share, and no second look. It is taken to show a job at its end or
// stuck, so a wait in it needs no length to count. A rank that it says nothing of may have been silent, or
// may have been left out. So a count is unknown unless it is given, and a group whose size is not shown has
// one member more than is known.
#pragma once

#include "analyzer/diagnose/situation.hpp"

namespace doctor {

// The first line with that symptom, or null.
const LogLine* find_line(const std::vector<LogLine>& lines, Symptom symptom);
// The same, among the job's lines and then every rank's.
const LogLine* find_line(const Situation& situation, Symptom symptom);

Fates fates_in_hindsight(const Job& job, const RunFacts& run);

// Whether anything failed, as opposed to a log that merely stops.
bool shows_failure(const Situation& situation);

// A finding that names nobody, about all the ranks that wait. It is a warning, and says what to collect.
Finding cannot_tell(const Situation& situation, FindingKind kind, std::string headline, std::string summary);

// Takes out of a finding what such evidence cannot show, and grades it.
void fit_to_hindsight(const Situation& situation, Finding& finding);

void note_gaps_in_hindsight(const Situation& situation, Report& report);

}  // namespace doctor
