#pragma once

#include <set>

#include "analyzer/finding.hpp"

namespace doctor {

inline bool holds_job(const Finding& finding) {
  return !finding.resolved && halts_job(finding.effect);
}

// Those with a hang that --on-hang abort should end, by their place in the report.
std::set<int> hopeless_jobs(const Evidence& evidence, const Report& report);

}  // namespace doctor
