// From what the logs say to what each rank did. A rank that has a dump keeps the dump's operations.
#pragma once

#include "analyzer/read/log/facts.hpp"
#include "analyzer/read/untraced_job.hpp"

namespace doctor {

// Throws std::runtime_error if the logs are those of different jobs.
void add_logs(const LogFacts& facts, UntracedJob& job);

}  // namespace doctor
