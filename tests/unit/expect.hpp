#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>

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

// Compares the report's text with tests/golden/NAME.txt, which DOCTOR_REWRITE_GOLDEN=1 rewrites.
inline void expect_golden(const Report& report, const std::string& name) {
  const std::string path = DOCTOR_GOLDEN "/" + name + ".txt";
  const std::string text = report_text(report, "dumps/1");
  if (std::getenv("DOCTOR_REWRITE_GOLDEN") != nullptr) std::ofstream(path) << text;
  std::ifstream file(path);
  EXPECT_EQ(text, std::string(std::istreambuf_iterator<char>(file), {})) << path;
}

inline void expect_healthy(const Report& report) {
  EXPECT_EQ(report.verdict, Verdict::healthy) << report_text(report, "");
}

}  // namespace doctor::test
