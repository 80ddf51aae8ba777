// A rank breaks out of one epoch and goes on with the next, beside shards that are merely uneven.
#include "tests/unit/expect.hpp"

namespace doctor::test {
namespace {

constexpr int kBatches = 6;
constexpr int kEpochs = 3;

Program learns() {
  return begins("forward") + begins("backward") + all_reduce() + step();
}

Program batches(int count) {
  return (begins("data") + learns()) * count;
}

Program epoch(int count, bool fetches_ahead = false) {
  const Program end = begins("data") + runs_out_of_data();
  return fetches_ahead ? begins("data") + batches(count - 1) + end + learns() : batches(count) + end;
}

TEST(ShortEpoch, IsDatedFromTheBreakThoughTheJobBlocksAtItsEnd) {
  const Program whole = epoch(kBatches) * kEpochs + barrier();
  const Report report =
      SimulatedJob({whole, epoch(kBatches) + batches(2) + epoch(kBatches) + barrier(), whole}).after(1s);
  expect_golden(report, "short_epoch");
}

TEST(ShortEpoch, IsFoundWhereverTheBreakIs) {
  for (const bool ahead : {false, true}) {
    const Program one = epoch(kBatches, ahead);
    for (const Program& after : {barrier(), exits()}) {
      for (const Program& in_hand : {Program{}, begins("data") + begins("forward")}) {
        for (int at = 1; at < (kEpochs - 1) * kBatches; ++at) {
          if (at % kBatches == 0) continue;
          const int before = at / kBatches;
          const Program breaks =
              one * before + batches(at % kBatches) + in_hand + one * (kEpochs - 1 - before);
          const Finding finding = SimulatedJob({one * kEpochs + after, breaks + after}).finding_after(1s);
          ASSERT_EQ(std::tuple(finding.culprit_ranks, finding.step, finding.pattern),
                    std::tuple(std::vector{1}, at, "left_loop_early"))
              << ahead << report_text({.findings = {finding}}, "");
        }
      }
    }
  }
}

TEST(ShortEpoch, ShardsOfAnyTwoLengthsAreNotTakenForOne) {
  for (int shorter = 2; shorter < kBatches; ++shorter) {
    for (int epochs = 1; epochs <= 2 * kEpochs; ++epochs) {
      const Finding finding =
          SimulatedJob({epoch(kBatches) * epochs + barrier(), epoch(shorter) * epochs + barrier()})
              .finding_after(1s);
      EXPECT_THAT(finding.summary, ::testing::Not(HasSubstr("left its epoch")));
    }
  }
}

}  // namespace
}  // namespace doctor::test
