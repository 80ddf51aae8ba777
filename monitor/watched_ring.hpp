#pragma once

#include <filesystem>

#include "monitor/process_probe.hpp"
#include "tracer/ring/mapping.hpp"

namespace doctor {

// One process's ring, and the process.
class WatchedRing {
 public:
  // Throws if the file is not a ring that we can read.
  explicit WatchedRing(const std::filesystem::path& path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const ring::Process& process() const { return reader_.process(); }
  [[nodiscard]] int death_descriptor() const { return probe_.descriptor(); }

  [[nodiscard]] bool damaged() const { return damaged_; }

  // What is new since the last look. Of a damaged ring, that is only the flag that says so.
  Look look(std::uint64_t now);
  // All that the ring still holds, unless it is damaged.
  [[nodiscard]] std::optional<ring::Reading> read_afresh() const;

 private:
  std::filesystem::path path_;
  ring::Mapping mapping_;
  ring::Reader reader_;
  ProcessProbe probe_;
  bool damaged_ = false;
  bool moved_ = false;
  std::uint64_t head_ = 0;
  std::uint64_t progress_ = 0;
  std::uint64_t unchanged_since_ = 0;
};

}  // namespace doctor
