#include "tests/unit/expect.hpp"

namespace doctor::test {
namespace {

// Members are given as the catalog has them: first:count:stride.
void new_group(SimulatedJob& job, int rank, const char* name, const char* members, bool returns) {
  ring::Writer& writer = job.process(rank).writer();
  const ring::Moment now{static_cast<std::uint64_t>(job.now().count()), 1};
  const auto group = job.process(rank).add_entry(EntryKind::group, {{"name", name}, {"members", members}});
  const Ticket ticket = writer.issue({.group = group, .kind = OpKind::create_group}, now);
  writer.begin_wait(ticket, false, now);
  if (returns) writer.end_wait(ticket, Outcome::completed, now);
}

TEST(Startup, TheRankThatSkippedANewGroupIsNamedWhetherOrNotItsOwnCallReturns) {
  for (const bool returns : {false, true}) {
    SimulatedJob job(std::vector<Program>(4));
    for (const int rank : {0, 1, 2}) {
      new_group(job, rank, "1", "0:3:1", true);
      new_group(job, rank, "2", "0:4:1", false);
    }
    new_group(job, 3, "1", "0:4:1", returns);
    expect(job.finding_after(300ms), {startup, proven, {3}, 0});
  }
}

TEST(Startup, RanksThatEachCreateOnlyTheirOwnDisjointGroupAreLeftAlone) {
  SimulatedJob job(std::vector<Program>(4));
  for (const int rank : {0, 1, 2, 3}) new_group(job, rank, "1", rank < 2 ? "0:2:1" : "2:2:1", true);
  new_group(job, 0, "2", "0:4:1", false);
  expect_healthy(job.after(5s));
}

TEST(Startup, ARankThatIsLateForAGroupIsOnlySuspected) {
  SimulatedJob job(std::vector<Program>(3));
  for (const int rank : {0, 2}) new_group(job, rank, "1", "0:3:1", false);
  expect_healthy(job.after(5s));
  expect(job.finding_after(6s), {startup, suspected, {1}, 0});
}

// Every process waits in a barrier that cannot finish, and the last has the rank of the one before it.
const Report& launch_with_a_double(SimulatedJob& job, Duration wait) {
  job.break_network();
  job.after(wait);
  job.evidence.ranks.back().identity.rank = job.size() - 2;
  return job.analyze();
}

TEST(Startup, TwoProcessesWithOneRankAreOneJobAndNoRankIsBlamed) {
  SimulatedJob job(std::vector<Program>(4, barrier()));
  const Report& report = launch_with_a_double(job, 11s);
  ASSERT_EQ(report.findings.size(), 1);
  expect(report.findings[0], {startup, suspected, {}, 0});
  EXPECT_EQ(report.findings[0].headline, "Rank 2 was started more than once, and rank 3 not at all.");
  EXPECT_EQ(report.ranks.size(), 4);
}

TEST(Startup, PartsOfTwoJobsThatHaveCommunicatedAreNotTakenForOne) {
  SimulatedJob job(std::vector<Program>(4, train(1)));
  job.run();
  EXPECT_EQ(launch_with_a_double(job, 11s).ranks.size(), 8);
}

}  // namespace
}  // namespace doctor::test
