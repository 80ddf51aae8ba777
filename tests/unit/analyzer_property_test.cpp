#include <gtest/gtest.h>

#include <functional>

#include "analyzer/report/text.hpp"
#include "tests/unit/random_job.hpp"

namespace doctor::test {
namespace {

// Moves the ranks in a random order until none can move. Meanwhile it looks at single ranks at random
// moments, so that an analysis sees some fresh, some stale and some half read.
void run_at_random(Dice& dice, SimulatedJob& job, Duration longest_pause,
                   const std::function<void(const Report&)>& check) {
  const int look_odds = 2 << dice.below(6);
  for (int rank = 0; rank < job.size(); ++rank) job.look(rank);
  for (bool moved = true; moved;) {
    const int first = dice.below(job.size());
    moved = false;
    for (int offset = 0; offset < job.size() && !moved; ++offset) {
      for (int burst = 1 + dice.below(8); burst > 0; --burst)
        moved = job.advance((first + offset) % job.size()) || moved;
    }
    if (!dice.one_in(look_odds)) continue;
    const bool pause = dice.one_in(3);
    for (int rank = 0; rank < job.size() && pause; ++rank) {
      if (!dice.one_in(4)) job.look(rank);
    }
    if (pause) job.pass(longest_pause / (1 + dice.below(4)));
    for (int rank = 0; rank < job.size(); ++rank) {
      if (dice.one_in(6)) {
        job.process(rank).begin_look(job.now());
      } else if (!dice.one_in(4)) {
        job.look(rank);
      }
    }
    check(job.analyze());
  }
}

TEST(AnalyzerProperty, ALegalJobNeverGetsAProvenFindingAndEndsHealthy) {
  unsigned wrapped = 0;
  for (unsigned seed = 0; seed < seeds(5000) && !HasFailure(); ++seed) {
    Dice dice(seed);
    const RandomJob legal = random_job(dice);
    SimulatedJob job(legal.programs(), legal.options);
    run_at_random(dice, job, 20s, [&](const Report& report) {
      EXPECT_EQ(std::ranges::count(report.findings, Certainty::proven, &Finding::certainty), 0)
          << "seed " << seed << '\n'
          << report_text(report, "");
    });
    job.tear_down(0);
    const Report& report = job.after(0s);
    EXPECT_EQ(report.verdict, Verdict::healthy) << "seed " << seed << '\n' << report_text(report, "");
    for (const RankSummary& rank : report.ranks)
      EXPECT_EQ(rank.state, "exited with status 0") << "seed " << seed;
    wrapped += report.ranks[0].lost_records > 0 ? 1 : 0;
  }
  EXPECT_GT(wrapped, seeds(5000) / 10);
}

TEST(AnalyzerProperty, APlantedFaultNeverGetsAnInnocentRankBlamed) {
  unsigned harmed = 0;
  unsigned named = 0;
  for (unsigned seed = 0; seed < seeds(5000) && !HasFailure(); ++seed) {
    Dice dice(seed);
    const RandomJob legal = random_job(dice);
    std::vector<Program> programs = legal.programs();
    const Fault fault = plant_fault(dice, legal, programs);
    SimulatedJob job(programs, legal.options);
    const auto check = [&](const Report& report) {
      for (const Finding& finding : report.findings) {
        EXPECT_TRUE(finding.culprit_ranks.empty() || finding.culprit_ranks == std::vector{fault.rank})
            << "seed " << seed << ": " << fault.description << '\n'
            << report_text(report, "");
      }
    };
    run_at_random(dice, job, 400ms, check);
    check(job.after(1s));
    const Report report = job.after(11s);
    check(report);
    if (!report.running && report.verdict == Verdict::healthy) continue;  // the fault was harmless

    ++harmed;
    named += !report.findings.empty() && !report.findings[0].culprit_ranks.empty() ? 1 : 0;
    job.tear_down();
    check(job.after(0s));
  }
  std::cout << "named the rank in " << named << " of the " << harmed << " jobs that the fault harmed\n";
  EXPECT_GT(named, harmed * 88 / 100);
}

}  // namespace
}  // namespace doctor::test
