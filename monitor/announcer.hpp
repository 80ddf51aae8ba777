#pragma once

#include <map>
#include <string>

#include "analyzer/finding.hpp"

namespace doctor {

// Decides what is worth printing while the job runs: each finding once, again if it gets worse, its
// culprits change or its stacks come late, and a line when it ends.
class Announcer {
 public:
  // Returns the text to print, which is usually empty.
  std::string news(const Report& report, const std::string& dump_folder, Time now);

 private:
  struct Known {
    Time first_seen;
    std::optional<Finding> told;
  };
  std::map<std::pair<int, std::string>, Known> known_;
};

}  // namespace doctor
