// A trace in the Trace Event format, which Perfetto opens: a process for each rank, a track for each group.
//
// Ranks on one host share a clock, and are shown by it. Other hosts' clocks mean nothing beside that one, so
// each is shifted until a collective that completed on both ends at the same moment.
#pragma once

#include <string>
#include <string_view>

#include "analyzer/finding.hpp"

namespace doctor {

// How every trace begins.
constexpr std::string_view kTraceStart = R"({"otherData":{"generator":"nccl-doctor"},)";

// Perfetto loads a whole trace into a browser's memory.
constexpr std::size_t kMostTraced = 200'000;

// Of more than `most` operations, each rank's latest are kept.
std::string report_perfetto(const Evidence& evidence, const Report& report, std::size_t most = kMostTraced);

}  // namespace doctor
