// A folder often holds what several runs left. Taken together, they would blame the wrong run's rank. Logs
// have no year and no job's name, so only a contradiction tells them apart.
#pragma once

#include "analyzer/read/log/log_waits.hpp"

namespace doctor {

// `job` has the dumps, and nothing yet from the logs. Throws std::runtime_error.
void refuse_different_runs(const EventsByRank& events, const UntracedJob& job);

}  // namespace doctor
