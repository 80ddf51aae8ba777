#pragma once

#include <map>
#include <string>

#include "analyzer/finding.hpp"

namespace doctor {

// Decides what is worth printing while the job runs: each finding once, again if it gets worse, its
// culprits change or its stacks come late, and a line when it ends.
class Announcer {
 public:
  // `told` is what another monitor has printed.
  explicit Announcer(std::set<std::string> told = {}) : told_elsewhere_(std::move(told)) {}

  // Returns the text to print, which is usually empty.
  std::string news(const Report& report, const std::string& dump_folder, Time now);
  // The open findings that have been printed, each with its culprits.
  [[nodiscard]] std::set<std::string> told() const;
  // Whether the report has open findings, and all have been printed.
  [[nodiscard]] bool has_told(const Report& report) const;
  void note_told(const Report& report);

 private:
  struct Known {
    Time first_seen;
    std::optional<Finding> told;
    std::optional<Time> gone_since;
  };
  std::map<std::pair<int, std::string>, Known> known_;
  std::set<std::string> told_elsewhere_;
};

// A finding's job, key and culprits, as Announcer::told() lists them.
std::string name_when_told(const Finding& finding);
// An error is told under this name as well.
std::string name_with_severity(const Finding& finding);

// As it is printed when the job has ended.
std::string last_report_text(const Report& report, const std::string& dump_folder);

}  // namespace doctor
