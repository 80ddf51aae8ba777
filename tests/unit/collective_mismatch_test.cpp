#include <csignal>

#include "tests/unit/expect.hpp"

namespace doctor::test {
namespace {

TEST(CollectiveMismatch, TheRankThatIsABatchShortIsNamed) {
  SimulatedJob job({train(8), train(7) + barrier(), train(8)});
  const Finding finding = job.finding_after(0s);
  expect(finding, {collective_mismatch, proven, {1}, 7});
  EXPECT_THAT(finding.waiting_ranks, ElementsAre(0, 2));
  EXPECT_EQ(finding.effect, Effect::hang);
}

TEST(CollectiveMismatch, ARankThatSkipsAStepsLastCollectiveDivergedInThatStep) {
  const Program whole = all_reduce() + barrier() + step();
  const Program skipping = whole + whole + all_reduce() + step() + whole;
  SimulatedJob job({whole + whole + whole, skipping, whole + whole + whole});
  expect(job.finding_after(0s), {collective_mismatch, proven, {1}, 2});
}

TEST(CollectiveMismatch, TheRankThatGlooAbortsIsNotTheCulprit) {
  SimulatedJob job({train(3) + all_gather(8).async() + is_killed(SIGABRT), train(3) + all_gather(16),
                    train(3) + all_gather(8)});
  job.run().tear_down();
  expect(job.finding_after(0s), {collective_mismatch, proven, {1}, 3});
}

TEST(CollectiveMismatch, NobodyIsNamedWhileLateRanksCouldSwingTheVote) {
  SimulatedJob job({barrier(), barrier(), all_reduce(), spins() + all_reduce(), spins() + all_reduce()});
  expect(job.finding_after(1s), {collective_mismatch, proven, {}, 0});
  job.release(3);
  job.release(4);
  expect(job.finding_after(1s), {collective_mismatch, proven, {0, 1}, 0});
}

TEST(CollectiveMismatch, OfTwoRanksTheOneThatLeftItsRoutineIsNamed) {
  SimulatedJob job({train(9), train(6) + barrier()});
  expect(job.finding_after(1s), {collective_mismatch, proven, {1}, 6});
}

TEST(CollectiveMismatch, OfTwoRanksTheOneWhoseSizeChangedIsNamed) {
  SimulatedJob job({train(5) + all_reduce(9), train(9)});
  expect(job.finding_after(1s), {collective_mismatch, proven, {0}, 5});
}

TEST(CollectiveMismatch, OfTwoRanksWithNoRoutineNeitherIsNamed) {
  SimulatedJob job({all_reduce(8), all_reduce(9)});
  expect(job.finding_after(1s), {collective_mismatch, proven, {}, 0});
}

TEST(CollectiveMismatch, FinishingTheLoopIsNoFaultWhenThePeerHasFallenBehind) {
  SimulatedJob job({train(6) + barrier(), all_reduce() + train(6) + barrier()});
  EXPECT_THAT(job.finding_after(1s).culprit_ranks, IsEmpty());
}

TEST(CollectiveMismatch, SumAgainstMaxIsWrongDataAndNoHang) {
  SimulatedJob job({train(4), train(4), train(2) + all_reduce().by(Reduction::max) + step() + train(1)});
  const Finding finding = job.finding_after(1s);
  expect(finding, {collective_mismatch, proven, {2}, 2});
  EXPECT_EQ(finding.effect, Effect::wrong_data);
}

TEST(CollectiveMismatch, WrongDataIsRememberedAfterItHasLeftTheHistory) {
  const Program rest = spins() + train(kHistory + 10);
  SimulatedJob job({all_reduce() + rest, all_reduce() + rest, all_reduce().by(Reduction::max) + rest},
                   {.capacity = 65536});
  job.after(0s);
  for (int rank = 0; rank < 3; ++rank) job.release(rank);
  expect(job.finding_after(0s), {collective_mismatch, proven, {2}, 0});
}

TEST(CollectiveMismatch, AnotherRootIsNamed) {
  SimulatedJob job({broadcast_from(0), broadcast_from(0), broadcast_from(2)});
  EXPECT_THAT(job.finding_after(1s).summary, HasSubstr("different roots"));
}

TEST(CollectiveMismatch, TheSameBytesUnderAnotherDtypeOrLineAreLegal) {
  SimulatedJob job({broadcast_from(0, 8).at(1), broadcast_from(0, 32).as(Dtype::uint8, 1).at(2).async()});
  expect_healthy(job.after(1s));
}

TEST(CollectiveMismatch, AllToAllComparesWhatIsSentWithWhatIsExpected) {
  const Program second = all_to_all({8, 0, 4}, {4, 0, 12});
  const Program third = all_to_all({16, 12, 8}, {8, 4, 8});
  expect_healthy(SimulatedJob({all_to_all({0, 4, 8}, {0, 8, 16}), second, third}).after(1s));

  SimulatedJob job({all_to_all({0, 40, 80}, {0, 8, 16}), second, third});
  const Finding finding = job.finding_after(1s);
  expect(finding, {collective_mismatch, proven, {0}, 0});
  EXPECT_THAT(finding.summary, HasSubstr("rank 0 sends 40 bytes to rank 1, which expects 4"));
}

TEST(CollectiveMismatch, GlooTakesAShortMessageAndNcclDoesNot) {
  const std::vector programs{send_to(1, 4), recv_from(0, 8)};
  expect_healthy(SimulatedJob(programs).after(1s));
  expect(SimulatedJob(programs, {.device = true}).finding_after(1s), {collective_mismatch, proven, {}, 0});
}

TEST(CollectiveMismatch, IsFoundWhenTheHostsHaveRunAheadOfTheirDevices) {
  SimulatedJob job({train(2) + all_reduce() * 50, train(2) + all_gather() + all_reduce() * 50,
                    train(2) + all_reduce() * 50},
                   {.device = true});
  expect(job.finding_after(1s), {collective_mismatch, proven, {1}, 2});
}

TEST(CollectiveMismatch, IsFoundAfterTheRingHasWrapped) {
  SimulatedJob job({train(500), train(499) + barrier(), train(500)}, {.capacity = 16});
  expect(job.finding_after(1s), {collective_mismatch, proven, {1}, 499});
  EXPECT_THAT(job.analyze().notes, ElementsAre(HasSubstr("overwritten")));
}

}  // namespace
}  // namespace doctor::test
