#include "analyzer/analyze.hpp"
#include "analyzer/read/hosts/clocks.hpp"
#include "analyzer/read/hosts/join.hpp"
#include "analyzer/report/text.hpp"
#include "tests/unit/expect.hpp"
#include "tests/unit/random_job.hpp"

namespace doctor::test {
namespace {

// Each rank on a host of its own, whose clock is some days ahead. `errors` are in their monitors' guesses.
std::vector<HostDump> on_hosts(const Evidence& evidence, const std::vector<Duration>& errors = {}) {
  std::vector<HostDump> dumps;
  for (const Rank& rank : evidence.ranks) {
    const std::size_t host = dumps.size();
    const Duration ahead = host * 24h;
    HostDump& dump = dumps.emplace_back(HostDump{.evidence = {{rank}, evidence.run}});
    dump.evidence.run.monitored = !evidence.run.over();
    dump.evidence.ranks[0].identity.host = "node" + std::to_string(host);
    dump.run = {.clock_offset = (host < errors.size() ? errors[host] : 0s) - ahead, .facts = evidence.run};
    shift_times(ahead, dump.evidence);
  }
  return dumps;
}

// The host's monitor never wrote again after it saved `last`.
Report with_silent_host(const Evidence& evidence, const Rank& last) {
  Evidence then = evidence;
  then.ranks[last.number()] = last;
  std::vector<HostDump> dumps = on_hosts(then);
  dumps[last.number()].run.facts = {};
  dumps[last.number()].evidence.run = {.cut_short = true};
  return analyze(join_hosts(std::move(dumps)));
}

TEST(SilentHost, IsNamedIfTheJobStoppedWhenItDid) {
  SimulatedJob job({train(9), train(5) + spins(), train(9)});
  job.after(0s);
  const Rank last = job.evidence.ranks[1];
  job.after(11s);
  const Report report = with_silent_host(job.evidence, last);
  expect(report.findings.at(0), {rank_died, suspected, {1}, 5});
  EXPECT_EQ(report.verdict, Verdict::inconclusive);
  expect_golden(report, "silent_host");
}

TEST(SilentHost, IsNotNamedIfItsRanksOutlivedTheirMonitor) {
  SimulatedJob job({train(9), train(2) + spins() + train(3) + spins(), train(9)});
  job.after(0s);
  const Rank last = job.evidence.ranks[1];
  job.pass(5s);
  job.release(1);
  job.after(1s);
  EXPECT_THAT(with_silent_host(job.evidence, last).findings, IsEmpty());
  job.after(11s);
  const Report report = with_silent_host(job.evidence, last);
  expect(report.findings.at(0), {missing_rank, suspected, {}, 5});
  expect_golden(report, "silent_monitor");
}

TEST(SilentHost, IsNamedRatherThanARankThatItsLauncherEnded) {
  SimulatedJob job({train(5) + spins(), train(5) + spins()});
  job.after(0s);
  const Rank last = job.evidence.ranks[1];
  job.pass(1s);
  job.tear_down();
  job.after(0s);
  expect(with_silent_host(job.evidence, last).findings.at(0), {rank_died, suspected, {1}, 5});
}

TEST(SilentHost, IsNamedIfItsRankIsKnownToHaveGoneWithItsMonitor) {
  SimulatedJob job({train(9), train(5) + spins()});
  job.after(11s);
  std::vector<HostDump> dumps = on_hosts(job.evidence);
  // As the rings of a dead monitor on this machine are read.
  Rank& gone = dumps[1].evidence.ranks[0];
  gone.state = ProcessState::ended;
  gone.ended = gone.last_progress;
  dumps[1].run.facts = {};
  dumps[1].evidence.run = {.interrupted = gone.ended};
  const Finding finding = analyze(join_hosts(std::move(dumps))).findings.at(0);
  expect(finding, {rank_died, suspected, {1}, 5});
  EXPECT_EQ(finding.pattern, "silent_host");
}

TEST(Hosts, ARankThatAnElasticLauncherEndsIsNotNamed) {
  for (const bool elastic : {false, true}) {
    SimulatedJob job({train(5) + is_killed(SIGTERM), train(9)},
                     {.peers_fail = true, .identity = {{"will_restart", elastic ? "1" : "0"}}});
    job.after(5s);
    EXPECT_EQ(analyze(join_hosts(on_hosts(job.evidence))).findings.size(), elastic ? 0 : 1);
  }
}

TEST(SilentHost, DoesNotHideARankThatRaised) {
  SimulatedJob job({train(5) + spins() + raises(), train(9), train(9)});
  job.after(0s);
  const Rank last = job.evidence.ranks[1];
  job.release(0);
  job.after(6s);
  expect(with_silent_host(job.evidence, last).findings.at(0), {rank_died, proven, {0}, 5});
}

TEST(SilentHost, DoesNotHideAStallThatBeganLongBefore) {
  SimulatedJob job({train(5) + spins(), train(9), train(9)});
  job.after(20s);
  const Rank last = job.evidence.ranks[1];
  job.after(10s);
  expect(with_silent_host(job.evidence, last).findings.at(0), {missing_rank, suspected, {0}, 5});
}

TEST(Hosts, AttemptsAreToldApartThoughOnlyOneHostCountsTheRestart) {
  SimulatedJob first({train(3) + raises(), train(9)},
                     {.peers_fail = true, .identity = {{"will_restart", "1"}}});
  first.after(1s);
  SimulatedJob second({train(9) + exits(), train(9) + exits()}, {.start = 200s});
  second.after(1s);
  second.evidence.run.exit_status = 0;
  second.evidence.ranks[0].identity.attempt = 1;
  std::vector<HostDump> dumps = on_hosts(second.evidence);
  for (std::size_t host = 0; HostDump & earlier : on_hosts(first.evidence))
    dumps[host++].evidence.ranks.push_back(std::move(earlier.evidence.ranks[0]));

  const Report report = analyze(join_hosts(std::move(dumps)));
  expect_healthy(report);
  expect(report.findings.at(0), {rank_died, proven, {0}, 3});
  EXPECT_EQ(report.ranks.size(), 4);
}

TEST(Hosts, TheFirstToDieIsFoundThoughItsClockSaysThatItWasLast) {
  SimulatedJob job({train(9), train(5) + is_killed(SIGKILL), train(9)}, {.peers_fail = true});
  job.run().tear_down();
  job.after(0s);
  const Report report = analyze(join_hosts(on_hosts(job.evidence, {0s, 2h, -3h})));
  expect(report.findings.at(0), {rank_died, proven, {1}, 5});
}

TEST(HostsProperty, ARunSplitOverHostsWithWrongClocksGetsItsVerdictAndBlamesNoInnocentRank) {
  unsigned same = 0;
  for (unsigned seed = 0; seed < seeds(2000) && !HasFailure(); ++seed) {
    Dice dice(seed);
    const RandomJob legal = random_job(dice);
    std::vector<Program> programs = legal.programs();
    const Fault fault = plant_fault(dice, legal, programs);
    SimulatedJob job(programs, legal.options);
    job.after(11s);
    if (dice.one_in(2)) job.tear_down();
    job.after(0s);
    std::vector<Duration> errors(job.size());
    for (Duration& error : errors) error = (dice.below(41) - 20) * 1ms;

    const Report alone = analyze(job.evidence);
    const Report split = analyze(join_hosts(on_hosts(job.evidence, errors)));
    SCOPED_TRACE(testing::Message() << "seed " << seed << ": " << fault.description << '\n'
                                    << report_text(split, "") << "On one host:\n"
                                    << report_text(alone, ""));
    EXPECT_EQ(split.verdict, alone.verdict);
    for (const Finding& finding : split.findings)
      EXPECT_THAT(finding.culprit_ranks, ::testing::IsSubsetOf({fault.rank}));
    same += std::ranges::equal(split.findings, alone.findings, {}, &Finding::culprit_ranks,
                               &Finding::culprit_ranks);
  }
  EXPECT_GE(same, seeds(2000) * 99 / 100);
}

}  // namespace
}  // namespace doctor::test
