#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "analyzer/read/rank_decoder.hpp"
#include "tracer/ring/writer.hpp"

namespace doctor::test {

using Fields = std::map<std::string, std::string>;

// A real ring, with the tracer's side of it and the monitor's, but no process behind it.
class SimulatedProcess {
 public:
  SimulatedProcess(std::int64_t pid, Time started, std::uint32_t capacity);
  SimulatedProcess(const SimulatedProcess&) = delete;
  SimulatedProcess& operator=(const SimulatedProcess&) = delete;
  ~SimulatedProcess();

  ring::Writer& writer() { return *writer_; }
  std::uint32_t add_entry(EntryKind kind, const Fields& fields);
  // A stack in which the user's line calls into PyTorch.
  std::uint32_t stack_at(int line);
  void end(Time now, int wait_status);
  [[nodiscard]] bool ended() const { return probe.state == ProcessState::ended; }

  // A reader takes the records before the tables. This stops it in between, until the next look.
  void begin_look(Time now);
  void look(Time now, Rank& into);
  // Every look so far, as the monitor would have saved them.
  [[nodiscard]] std::string trace() const;

  Probe probe{.state = ProcessState::running};
  std::shared_ptr<const Inspection> inspection;  // for the next look

 private:
  ring::Process process_;
  std::span<std::byte> memory_;
  std::unique_ptr<ring::Writer> writer_;
  ring::Reader reader_;
  RankDecoder decoder_;
  std::map<int, std::uint32_t> stacks_;
  std::vector<Look> looks_;
  std::optional<Look> begun_;
  std::vector<ring::Record> unread_;
  Time unchanged_since_{};
};

}  // namespace doctor::test
