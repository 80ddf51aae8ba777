// What c10d and Gloo print when communication fails.
#pragma once

#include "analyzer/read/log/facts.hpp"

namespace doctor {

// Returns whether the line was such a message, and whole. It may add several events.
bool read_pytorch_line(const Line& line, LogFacts& facts);

}  // namespace doctor
