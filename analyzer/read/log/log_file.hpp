// Reads a log of any length in one pass, keeping only what its few telling lines say.
#pragma once

#include "analyzer/read/byte_source.hpp"
#include "analyzer/read/log/facts.hpp"

namespace doctor {

// Adds `file` to the facts' files if it turns out to be a distributed job's. Throws std::runtime_error,
// having kept what it had read, if the rest cannot be read or is past a limit.
void read_log(const std::string& file, const ByteSource& source, LogFacts& facts);

}  // namespace doctor
