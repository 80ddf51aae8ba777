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

}  // namespace
}  // namespace doctor::test
