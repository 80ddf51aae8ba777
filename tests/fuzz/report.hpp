#pragma once

#include <cstdlib>

#include "analyzer/analyze.hpp"
#include "analyzer/report/json.hpp"
#include "analyzer/report/text.hpp"

namespace doctor::fuzz {

// Whatever a reader accepts, the analyzer must survive, and its report must be safe on a terminal.
inline void report_on(const Evidence& evidence, const std::vector<Finding>& earlier = {}) {
  const Report report = analyze(evidence, earlier);
  if (report_text(report, "fuzz").find('\x1b') != std::string::npos || report_json(report, "fuzz").empty())
    std::abort();
}

}  // namespace doctor::fuzz
