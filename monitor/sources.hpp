#pragma once

#include "analyzer/finding.hpp"

namespace doctor {

// Reads the lines of the user's source that the findings point to, so that the analyzer has them as
// evidence. A file that has changed since `started`, in Unix milliseconds, may not be what the job runs,
// and is not read. Returns whether it learnt anything.
bool read_sources(const Report& report, std::int64_t started, Sources& sources);

}  // namespace doctor
