// What can only be suspected: a missing rank, and a transport that does not deliver.
#include "analyzer/analyze.hpp"
#include "tests/unit/expect.hpp"

namespace doctor::test {
namespace {

TEST(MissingRank, IsQuietThenAWarningThenAnError) {
  SimulatedJob job({train(5), train(4) + spins(), train(5)});
  expect_healthy(job.after(9s));
  expect(job.finding_after(2s), {missing_rank, suspected, {1}, 4});
  EXPECT_EQ(job.analyze().verdict, Verdict::inconclusive);
  EXPECT_EQ(job.after(290s).verdict, Verdict::faulty);
}

TEST(MissingRank, IsResolvedWhenTheCheckpointEnds) {
  SimulatedJob job({train(4) + spins() + barrier(), train(4) + barrier()});
  job.after(60s);
  job.release(0);
  EXPECT_TRUE(job.finding_after(1s).resolved);
  expect_healthy(job.analyze());
}

TEST(MissingRank, WaitsAreFollowedAcrossGroupsToTheirRoot) {
  SimulatedJob job({all_reduce().in(1), all_reduce().in(2), recv_from(3), spins()},
                   {.groups = {{0, 1}, {1, 2}}});
  const Finding finding = job.finding_after(11s);
  expect(finding, {missing_rank, suspected, {3}, 0});
  EXPECT_THAT(finding.waiting_ranks, ElementsAre(0, 1, 2));
}

TEST(MissingRank, AStoppedRankIsNamedWithTheCommandThatContinuesIt) {
  SimulatedJob job({train(3), train(2) + is_stopped()});
  EXPECT_EQ(job.finding_after(11s).next_command, "kill -CONT 1001");
}

TEST(MissingRank, AStoppedRankThatGoesOnEndsTheStallUnlessItWasContinuedToBeEnded) {
  for (const bool interrupted : {false, true}) {
    SimulatedJob job({train(3) + spins(), train(2) + spins() + train(1) + spins()});
    job.after(0s);
    job.process(1).probe.state = ProcessState::stopped;
    expect(job.finding_after(11s), {missing_rank, suspected, {1}, 2});
    if (interrupted) job.evidence.run.interrupted = job.evidence.ranks[1].observed;
    job.process(1).probe.state = ProcessState::running;
    job.release(1);
    EXPECT_EQ(job.after(0s).findings.at(0).resolved, !interrupted);
  }
}

TEST(MissingRank, ARankStoppedInsideACollectiveIsStillNamedOnceTheJobIsEnded) {
  SimulatedJob job({train(2) + all_reduce(), train(2) + spins() + all_reduce()});
  job.after(0s);
  job.break_network();
  job.release(1);
  job.run();
  job.process(1).probe.state = ProcessState::stopped;
  expect(job.finding_after(11s), {missing_rank, suspected, {1}, 2});
  job.tear_down();
  expect(job.finding_after(0s), {missing_rank, suspected, {1}, 2});
}

TEST(MissingRank, BecomesAnErrorWhenTheOthersTimeOut) {
  SimulatedJob job({train(3), train(2) + spins()});
  job.after(5s);
  job.fail(0);
  job.tear_down();
  expect(job.finding_after(0s), {missing_rank, suspected, {1}, 2});
  EXPECT_EQ(job.analyze().verdict, Verdict::faulty);
}

TEST(MissingRank, IsNotTheRootOfABroadcastsOtherLatecomers) {
  SimulatedJob job({spins(), broadcast_from(0), spins()});
  EXPECT_THAT(job.finding_after(11s).culprit_ranks, ElementsAre(0));
}

TEST(MissingRank, IsNamedWhenHostsRunAheadOfTheirDevices) {
  SimulatedJob job({train(4) + all_reduce() * 9, train(4) + spins(), train(4) + all_reduce() * 9},
                   {.device = true});
  expect(job.finding_after(11s), {missing_rank, suspected, {1}, 4});
}

TEST(MissingRank, NobodyIsMissingWhenAllAreBusy) {
  expect_healthy(SimulatedJob({train(3) + spins(), train(3) + spins()}).after(1000s));
}

TEST(TransportStall, NamesNoRank) {
  SimulatedJob job({train(3) + spins() + train(1), train(4), train(4)});
  job.after(8s);
  job.break_network();
  job.release(0);
  EXPECT_THAT(job.after(8s).findings, IsEmpty());
  const Finding finding = job.finding_after(3s);
  expect(finding, {transport_stall, suspected, {}, 3});
  EXPECT_THAT(finding.waiting_ranks, ElementsAre(0, 1, 2));
}

TEST(TransportStall, IsNotPutDownToTheNetworkWhenTheFirstErrorIsOfSomethingElse) {
  SimulatedJob job({train(1), train(1)});
  job.break_network();
  job.run();
  for (const int rank : {1, 0}) job.fail(rank);
  job.tear_down();
  const Finding finding = job.finding_after(1s);
  expect(finding, {transport_stall, suspected, {}, 0});
  EXPECT_THAT(finding.summary, HasSubstr("rank 1 raised RuntimeError: bad batch"));
  EXPECT_EQ(finding.retry, Retry::unknown);

  job.evidence.ranks[1].exception->message = "Connection closed by peer";
  EXPECT_EQ(job.analyze().findings.at(0).retry, Retry::may_help);

  job.evidence.ranks[1].exception->type = "BrokenPipeError";
  job.evidence.ranks[1].exception->message = "[Errno 32] Broken pipe";
  EXPECT_EQ(job.analyze().findings.at(0).retry, Retry::may_help);
}

TEST(TransportStall, ThatTheJobCaughtIsNotRememberedAsARestart) {
  SimulatedJob job({train(1), train(1)});
  job.after(1s);
  const Finding caught{.kind = transport_stall, .certainty = suspected, .effect = Effect::crash};
  EXPECT_THAT(analyze(job.evidence, {caught}).findings, IsEmpty());
}

TEST(TransportStall, InOneGroupDoesNotBlameItsMembersForKeepingOthersWaiting) {
  SimulatedJob job({all_reduce().in(1) + barrier(), all_reduce().in(1) + barrier(), barrier()},
                   {.groups = {{0, 1}}});
  job.break_network();
  expect(job.finding_after(11s), {transport_stall, suspected, {}, 0});
}

TEST(TransportStall, OnADeviceIsOutOfSightAndSoNotCalledHealthy) {
  SimulatedJob job({train(1), train(1)}, {.device = true});
  job.break_network();
  EXPECT_EQ(job.after(11s).verdict, Verdict::inconclusive);
}

TEST(TransportStall, OnADeviceDoesNotBlameOneGroupsMembersForKeepingOthersWaiting) {
  const Program pair = all_reduce().in(1) + step() + barrier();
  SimulatedJob job({pair, pair, barrier() + step()}, {.groups = {{0, 1}}, .device = true});
  job.break_network();
  expect(job.finding_after(11s), {missing_rank, suspected, {}, 0});
}

}  // namespace
}  // namespace doctor::test
