#pragma once

#include <filesystem>

#include "analyzer/finding.hpp"
#include "monitor/launch/launch.hpp"

namespace doctor {

// What the monitor has of a run at one moment.
struct RunView {
  const Evidence& evidence;
  const Report& report;
  const Launch& launch;
  const std::filesystem::path& rings;
  const std::filesystem::path& out;  // empty if nothing could be saved
};

// Goes along with a run, and may steer it.
class Follower {
 public:
  enum class Order : std::uint8_t {
    watch,
    wait,   // the job is being held on purpose, so it has not stalled
    spare,  // report a hang, but do not end the job for it
    end,
  };

  virtual ~Follower() = default;
  // After each look at the rings.
  virtual Order follow(const RunView& run) = 0;
  // After the last report.
  virtual void conclude(const RunView& run) = 0;
};

}  // namespace doctor
