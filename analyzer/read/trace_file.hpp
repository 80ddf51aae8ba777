// A process's evidence on disk: what the monitor read from its ring, look after look. docs/dump-format.md
// has the layout. The file only grows, and each section has its own checksum, so one that was cut off
// or damaged is good up to that point.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "analyzer/model.hpp"
#include "tracer/ring/reader.hpp"

namespace doctor {

constexpr std::uint32_t kDumpVersion = 1;

// What the monitor saw of the process from outside, just before it read the ring.
struct Probe {
  std::uint64_t observed = 0;
  std::uint64_t unchanged_for = 0;
  std::uint64_t ended = 0;        // when the monitor noticed; zero if it lives, or nobody was watching
  std::int32_t wait_status = -1;  // as from waitpid, or -1 if unknown
  ProcessState state = ProcessState::unknown;
  std::uint8_t last = 0;  // nothing more will be written
  std::uint8_t oom_killed = 0;
  std::uint8_t reserved = 0;
};

struct Look {
  ring::Reading reading;
  std::optional<Probe> probe;  // absent if the file ends within this look, whose tables are then missing
  std::shared_ptr<const Inspection> inspection;
};

std::string encode_trace_start(const ring::Process& process);
std::string encode_look(const ring::Reading& reading, const Probe& probe,
                        const Inspection* inspection = nullptr);

// Calls `on_look` for each look in the file. Throws std::runtime_error, after those calls, if the file is
// not whole or not in a format that we know.
void read_trace(const std::filesystem::path& path,
                const std::function<void(const ring::Process&, const Look&)>& on_look);

}  // namespace doctor
