// What went into a replay that did not go into the recorded run.
#pragma once

#include "repro/replay/course.hpp"

namespace doctor {

struct Difference {
  std::string topic;  // command, code, configuration, data, seed, layout, version, environment or folder
  std::string text;
  bool operator==(const Difference&) const = default;
};

std::vector<Difference> differences_between(const Course& recorded, const Course& replay, bool values_part);

// For a person to read. It is never given to a shell.
std::string command_line(const std::vector<std::string>& command);

}  // namespace doctor
