// From each rank's dump to one job: which groups are the same, how far each rank has got in each, and what
// holds it.
#pragma once

#include <map>

#include "analyzer/read/flight/flight_dump.hpp"
#include "analyzer/read/untraced_job.hpp"

namespace doctor {

// `dumps` are by global rank.
void add_flight_dumps(std::map<int, FlightDump> dumps, UntracedJob& job);

}  // namespace doctor
