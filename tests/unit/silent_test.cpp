// Faults that block nothing: drifting copies, missing gradients and a rank that is always late.
#include <functional>

#include "analyzer/analyze.hpp"
#include "tests/unit/expect.hpp"
#include "tracer/ring/fingerprint.hpp"

namespace doctor::test {
namespace {

// How far a rank's copy has moved before an update.
using Moved = std::function<float(int rank, int update)>;

void sample(SimulatedJob& job, Fields fields, int updates, const Moved& moved, bool has_gradient = true) {
  fields.insert({{"name", "head.weight"}, {"elements", "640"}});
  for (int rank = 0; rank < job.size(); ++rank) {
    fields["stack"] = std::to_string(job.process(rank).stack_at(3));
    const std::uint32_t id = job.process(rank).add_entry(EntryKind::parameter, fields);
    for (int update = 1; update <= updates; ++update) {
      std::array<float, kSampledValues> values{};
      const auto first = values;
      values.fill(moved(rank, update));
      job.process(rank).writer().sample(
          id, update, update - 1, sample_flag::kHasValues | (has_gradient ? sample_flag::kHasGradient : 0),
          ring::fingerprint_of(values, first), {1, 1});
    }
  }
}

Fields declared_by(const std::string& what) {
  return {{"declared_by", what}, {"replicas", "0:3:1"}};
}

Moved rank_1_parts_after(int step, float by) {
  return [=](int rank, int update) {
    return static_cast<float>(update - 1) * (rank == 1 && update > step + 1 ? 1 + by : 1);
  };
}

float apart_from_the_start(int rank, int update) {
  return static_cast<float>((update - 1) * (rank + 1));
}

float never(int /*rank*/, int /*update*/) {
  return 0;
}

std::vector<Program> all_do(const Program& each_step, int steps = 40) {
  return {3, (each_step + step()) * steps};
}

Program reduces_gradients() {
  return all_reduce(640).labelled("backward", "");
}

TEST(ReplicaDrift, TheCopyThatLeavesTheOthersIsNamedWithItsStep) {
  SimulatedJob job(all_do(reduces_gradients()));
  sample(job, declared_by("ddp"), 12, rank_1_parts_after(5, 1e-6));
  expect(job.finding_after(0s), {replica_drift, proven, {1}, 5});
  expect_golden(job.analyze(), "replica_drift");
}

TEST(ReplicaDrift, ABatchThatWasDroppedJustBeforeIsItsCause) {
  const Program one = begins("forward") + begins("backward") + reduces_gradients() + step();
  SimulatedJob job({one * 12, one * 5 + begins("forward") + one * 7, one * 12});
  sample(job, declared_by("ddp"), 12, rank_1_parts_after(5, 1));
  EXPECT_EQ(job.finding_after(0s).pattern, "dropped_batch");
}

TEST(ReplicaDrift, IsPutDownToASlipThatLaterBlocksTheJob) {
  const Program one = reduces_gradients() + step();
  SimulatedJob job({one * 12 + barrier(), one * 5 + all_reduce(640).at(9) + one * 6 + spins() + one,
                    one * 12 + barrier()});
  sample(job, declared_by("ddp"), 10, rank_1_parts_after(5, 1));
  const Report before = job.after(0s);
  ASSERT_EQ(before.findings.at(0).kind, replica_drift);
  job.release(1);
  job.after(1s);
  const Report after = doctor::analyze(job.evidence, before.findings);
  ASSERT_EQ(after.findings.size(), 2);
  EXPECT_THAT(after.findings[1].advice, HasSubstr("follows from the divergence above"));
}

TEST(ReplicaDrift, CopiesThatComputeTheirOwnGradientsMayDifferByRounding) {
  for (const float by : {1e-4F, 0.5F}) {
    SimulatedJob job(all_do(reduces_gradients()));
    sample(job, declared_by("mesh"), 12, rank_1_parts_after(5, by));
    EXPECT_EQ(job.after(0s).verdict, by < 0.1 ? Verdict::healthy : Verdict::faulty);
  }
}

TEST(ReplicaDrift, UndeclaredCopiesAreOnlySuspectedAndOnlyUntilTheyAreAveraged) {
  SimulatedJob job(std::vector(3, (all_reduce(1) + step()) * 40 + spins() + all_reduce(640) + step()));
  sample(job, {}, 40, apart_from_the_start);
  expect(job.finding_after(0s), {replica_drift, suspected, {}, 0});
  expect_golden(job.analyze(), "suspected_drift");
  for (int rank = 0; rank < job.size(); ++rank) job.release(rank);
  expect_healthy(job.after(0s));
}

TEST(ReplicaDrift, RanksThatExchangeActivationsAreNotTakenForCopies) {
  for (const Program& exchange :
       {all_to_all({4, 4, 4}, {4, 4, 4}), all_reduce(100).labelled("forward", "")}) {
    SimulatedJob job(all_do(exchange));
    sample(job, {}, 40, apart_from_the_start);
    expect_healthy(job.after(0s));
  }
}

TEST(NoLearning, ATensorThatLeftItsModelIsNamedWithTheOptimizersLine) {
  SimulatedJob job(all_do(reduces_gradients()));
  sample(job, {{"orphan", "1"}}, 4, never, false);
  expect(job.finding_after(0s), {no_learning, proven, {}, 0});
  expect_golden(job.analyze(), "no_learning");
}

TEST(NoLearning, OneIdleParameterAmongOthersThatLearnIsNormal) {
  SimulatedJob job(all_do(reduces_gradients()));
  sample(job, {{"name", "pooler.weight"}}, 20, never, false);
  EXPECT_EQ(job.after(0s).verdict, Verdict::faulty);
  sample(job, {}, 20, rank_1_parts_after(0, 0));
  expect_healthy(job.after(0s));
}

Report with_an_idle_optimizer(int updates, std::uint32_t capacity) {
  SimulatedJob job(all_do(reduces_gradients()), {.capacity = capacity});
  sample(job, {{"optimizer", "1"}}, 20, rank_1_parts_after(0, 0));
  sample(job, {{"optimizer", "2"}, {"name", "generator.weight"}}, updates, never, false);
  return job.after(0s);
}

TEST(NoLearning, AnOptimizerThatIsIdleBesideAnotherGetsAWarningOnceItIsTooLateToStart) {
  expect_healthy(with_an_idle_optimizer(900, 2048));
  expect_golden(with_an_idle_optimizer(1100, 2048), "idle_optimizer");
}

TEST(NoLearning, TheIdleOptimizerIsFoundWhenItsFirstSamplesAreLost) {
  const Report report = with_an_idle_optimizer(1100, 1024);
  ASSERT_EQ(report.findings.size(), 1);
  EXPECT_EQ(report.findings[0].parameter, "generator.weight");
}

TEST(NoLearning, AnOptimizerThatNeedsNoGradientsIsLeftAlone) {
  SimulatedJob job(all_do(reduces_gradients()));
  sample(job, {}, 20, rank_1_parts_after(0, 0), false);
  expect_healthy(job.after(0s));
}

// `late` says which rank, if any, holds each step up, and for how long.
Report run_late(const std::function<std::pair<int, Duration>(int step)>& late) {
  constexpr int kSteps = 20;
  std::vector<Program> programs(3);
  for (int number = 0; number < kSteps; ++number) {
    for (int rank = 0; rank < 3; ++rank)
      programs[rank] += begins("data") + (rank == late(number).first ? spins() : Program{}) +
                        begins("backward") + all_reduce() + step();
  }
  SimulatedJob job(programs);
  for (int number = 0; number < kSteps; ++number) {
    job.run().pass(late(number).second);
    job.release(late(number).first);
  }
  return job.after(0s);
}

TEST(Straggler, IsNamedWithItsCostAndPhaseAndTheJobIsStillHealthy) {
  const Report report = run_late([](int) { return std::pair(2, 400ms); });
  expect_healthy(report);
  EXPECT_THAT(report.findings.at(0).culprit_ranks, ElementsAre(2));
  expect_golden(report, "straggler");
}

TEST(Straggler, RanksThatTakeTurnsToBeLateOrOneLongCheckpointAreNone) {
  EXPECT_THAT(run_late([](int step) { return std::pair(step % 3, 900ms); }).findings, IsEmpty());
  EXPECT_THAT(run_late([](int step) { return std::pair(0, step == 9 ? 8000ms : 0ms); }).findings, IsEmpty());
}

}  // namespace
}  // namespace doctor::test
