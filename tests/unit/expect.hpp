#pragma once

#include <gmock/gmock.h>

#include "analyzer/report/text.hpp"
#include "tests/unit/simulated_job.hpp"

namespace doctor::test {

using enum FindingKind;
using enum Certainty;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

struct Expected {
  FindingKind kind;
  Certainty certainty;
  std::vector<int> culprits;
  std::uint64_t step;
};

inline void expect(const Finding& finding, const Expected& expected) {
  SCOPED_TRACE(report_text({.findings = {finding}}, ""));
  EXPECT_EQ(finding.kind, expected.kind);
  EXPECT_EQ(finding.certainty, expected.certainty);
  EXPECT_EQ(finding.culprit_ranks, expected.culprits);
  EXPECT_EQ(finding.step, expected.step);
}

inline void expect_healthy(const Report& report) {
  EXPECT_EQ(report.verdict, Verdict::healthy) << report_text(report, "");
}

}  // namespace doctor::test
