#include "tests/unit/expect.hpp"

namespace doctor::test {
namespace {

Program runs_experts(std::initializer_list<int> experts) {
  Program pass = all_gather(64).labelled("forward", "attention");
  for (const int expert : experts)
    pass += all_gather(8).labelled("forward", "experts." + std::to_string(expert));
  return pass + all_gather(32).labelled("forward", "head") + all_reduce().labelled("backward", "") + step();
}

Program full_step() {
  return runs_experts({0, 1, 2, 3});
}

TEST(SkippedModule, TheReportGoesBackFromTheConflictToTheSkip) {
  SimulatedJob job({full_step() * 5, full_step() * 4 + runs_experts({0, 2, 3}), full_step() * 5});
  const Finding finding = job.finding_after(1s);
  expect(finding, {collective_mismatch, proven, {1}, 4});
  EXPECT_EQ(finding.label, (Label{"forward", "experts.1"}));
  EXPECT_THAT(finding.summary, HasSubstr("Rank 1 skipped experts.1 in forward, at collective 31"));
  EXPECT_THAT(finding.summary, HasSubstr("until collective 33 did not fit"));
  expect_golden(job.analyze(), "skipped_module");
}

TEST(SkippedModule, TheRanksThatSkippedAreNamedThoughTheyAreTheMajority) {
  const Program skips = full_step() * 2 + runs_experts({1, 2, 3});
  SimulatedJob job({skips, full_step() * 3, skips, skips});
  expect(job.finding_after(1s), {collective_mismatch, proven, {0, 2, 3}, 2});
}

TEST(SkippedModule, SkipsThatCancelledOutInAnEarlierStepAreFound) {
  SimulatedJob job({full_step() + runs_experts({0, 1, 3}) + full_step() * 2,
                    full_step() + runs_experts({0, 2, 3}) + full_step() + runs_experts({0, 1})});
  const Finding finding = job.finding_after(1s);
  expect(finding, {collective_mismatch, proven, {1}, 1});
  EXPECT_EQ(finding.blocked_step, 3);
}

TEST(SkippedModule, AModuleThatEveryRankSkippedLastTimeIsStillDueFirst) {
  const Program before = full_step() + runs_experts({0, 1, 3});
  SimulatedJob job({before + full_step(), before + runs_experts({0, 2, 3})});
  EXPECT_EQ(job.finding_after(1s).label, (Label{"forward", "experts.1"}));
}

TEST(SkippedModule, NobodyIsNamedWithoutAnEarlierPassToCompareWith) {
  SimulatedJob job({runs_experts({0, 2, 3}), full_step(), runs_experts({0, 2, 3})});
  const Finding finding = job.finding_after(1s);
  expect(finding, {collective_mismatch, proven, {}, 0});
  EXPECT_THAT(finding.summary, HasSubstr("different modules in forward, at collective 3"));
}

TEST(SkippedModule, TheLastModuleOfAPassIsMissedToo) {
  const Program before_head = all_gather(64).labelled("forward", "attention");
  const Program backward = all_reduce().labelled("backward", "") + step();
  const Program whole = before_head + all_gather(32).labelled("forward", "head") + backward;
  const Program skips = whole * 3 + before_head + backward;
  const Finding finding = SimulatedJob({skips, whole * 4, skips}).finding_after(1s);
  expect(finding, {collective_mismatch, proven, {0, 2}, 3});
  EXPECT_EQ(finding.label, (Label{"forward", "head"}));
}

TEST(SkippedModule, AModuleThatOneRankRunsForTheFirstTimeIsNamed) {
  SimulatedJob job({full_step() * 3, full_step() * 2 + runs_experts({0, 9, 1, 2, 3}), full_step() * 3});
  const Finding finding = job.finding_after(1s);
  expect(finding, {collective_mismatch, proven, {1}, 2});
  EXPECT_THAT(finding.summary, HasSubstr("Rank 1 alone ran experts.9"));
}

TEST(SkippedModule, LabelsThatDifferProveNothing) {
  SimulatedJob job(
      {full_step() + runs_experts({0, 1}) + exits(), full_step() + runs_experts({2, 3}) + exits()});
  expect_healthy(job.after(1s));
}

}  // namespace
}  // namespace doctor::test
