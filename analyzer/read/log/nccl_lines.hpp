// What NCCL prints under NCCL_DEBUG.
#pragma once

#include "analyzer/read/log/facts.hpp"

namespace doctor {

// A line for one call, of which a log may have millions. It takes the line as it stands in the file, and
// returns whether it was one.
bool read_nccl_call(std::string_view text, const std::string& file, std::uint64_t number, LogFacts& facts);

// Returns whether the line said anything of a communicator's life or of the network.
bool read_nccl_line(const Line& line, LogFacts& facts);

}  // namespace doctor
