#pragma once

#include <sys/types.h>

#include <filesystem>

#include "analyzer/model.hpp"

namespace doctor {

// The kernel does not tell anyone whom the OOM killer chose, but it counts the kills: in the victim's
// memory cgroup, and for the whole host.
class OomCounter {
 public:
  explicit OomCounter(pid_t pid);

  // To be called often while the process lives.
  void note(Time now);
  // Within the last few seconds, which is how long a large process can take to go.
  [[nodiscard]] bool has_just_risen() const;

 private:
  struct Counts {
    std::optional<std::uint64_t> cgroup;
    std::optional<std::uint64_t> host;
  };
  [[nodiscard]] Counts read() const;

  std::filesystem::path cgroup_file_;
  Counts older_;
  Counts newer_;
  Time noted_{};
};

}  // namespace doctor
