// What devices' reports of their progress may, and may not, be taken for.
#include "tests/unit/expect.hpp"
#include "tests/unit/random_job.hpp"

namespace doctor::test {
namespace {

// Ranks with one communicator, whose hosts issue all_reduces and whose devices are set by hand.
class DeviceJob {
 public:
  explicit DeviceJob(int size) : job(std::vector<Program>(size)), batches_(size) {
    for (int rank = 0; rank < size; ++rank) {
      job.process(rank).add_entry(EntryKind::settings,
                                  {{"nccl", "2.28.9"}, {"gpu", "GPU-" + std::to_string(rank)}});
      group_ = job.process(rank).add_entry(
          EntryKind::group,
          {{"communicator", "c0ffee"}, {"place", std::to_string(rank)}, {"size", std::to_string(size)}});
    }
  }

  void issue(int rank, int count, bool watched = true) {
    ring::Writer& writer = job.process(rank).writer();
    const ring::Moment now{static_cast<std::uint64_t>(job.now().count()), 1};
    for (int i = 0; i < count; ++i) {
      const Ticket ticket = writer.issue({.count = 8,
                                          .group = group_,
                                          .stack = job.process(rank).stack_at(20),
                                          .kind = OpKind::all_reduce,
                                          .dtype = Dtype::float32,
                                          .item_size = 4,
                                          .flags = op_flag::kDetached},
                                         now);
      writer.close(ticket);
      writer.enqueue(ticket, 1, ++batches_[rank], now);
      if (watched) writer.watch(1, batches_[rank], Lane::kernel_progress, now);
    }
  }

  void report(int rank, std::uint64_t value) {
    *job.process(rank).writer().gauge(Lane::kernel_progress, 0, 1) = value;
  }

  // Every host issues five, and the devices are in the third, except for `stuck`.
  DeviceJob& hold_up(int stuck) {
    for (int rank = 0; rank < job.size(); ++rank) {
      issue(rank, 5);
      report(rank, rank == stuck ? progress::finished(2) : progress::running(3));
    }
    return *this;
  }

  SimulatedJob job;

 private:
  std::uint32_t group_ = 0;
  std::vector<std::uint32_t> batches_;
};

TEST(Device, AStuckGpuIsTheCulpritThoughItsHostIssuedEverything) {
  DeviceJob devices(3);
  devices.hold_up(2).job.evidence.run.gpu_faults = {{"GPU-2", "reported Xid 13"},
                                                    {"GPU-7", "is another job's"}};
  EXPECT_THAT(devices.job.after(9s).findings, IsEmpty());
  expect_golden(devices.job.after(2s), "stuck_gpu");
}

TEST(Device, ATransportStallNamesNobodyAndShowsWhatDiffers) {
  DeviceJob devices(3);
  devices.job.process(1).add_entry(EntryKind::settings, {{"nccl", "2.27.5"}, {"NCCL_HOSTID", "b"}});
  devices.hold_up(-1).job.evidence.run.ras_status =
      "Job summary\n===\n  3\nErrors\n======\n\nWarnings\n========\n";
  expect_golden(devices.job.after(11s), "transport_stall");
}

TEST(Device, OneThatWorksThroughALongQueueIsNotStalled) {
  DeviceJob devices(2);
  for (const int rank : {0, 1}) devices.issue(rank, 10);
  for (int batch = 1; batch <= 10; ++batch) {
    devices.report(0, progress::running(batch));
    devices.report(1, progress::finished(batch - 1));
    expect_healthy(devices.job.after(8s));
  }
}

TEST(Device, IdleDevicesAreHealthy) {
  DeviceJob devices(2);
  for (const int rank : {0, 1}) devices.issue(rank, 3), devices.report(rank, progress::finished(3));
  expect_healthy(devices.job.after(1000s));
}

TEST(Device, AStoppedRankIsNotTakenForAStuckGpu) {
  DeviceJob devices(3);
  devices.hold_up(1).job.process(1).probe.state = ProcessState::stopped;
  EXPECT_EQ(devices.job.finding_after(11s).pattern, "stopped");
}

TEST(Device, AGaugeThatLostTrackNamesNobody) {
  DeviceJob devices(3);
  devices.hold_up(1).report(1, progress::kUnknown);
  EXPECT_THAT(devices.job.finding_after(11s).culprit_ranks, IsEmpty());
}

TEST(DeviceProperty, OnlyTheRankThatIsBehindIsNamedAndNothingIsProven) {
  unsigned named = 0;
  for (unsigned seed = 0; seed < seeds(500); ++seed) {
    Dice dice(seed);
    DeviceJob devices(2 + dice.below(5));
    const int behind = dice.below(devices.job.size());
    const int done = dice.below(6);
    for (int rank = 0; rank < devices.job.size(); ++rank) {
      devices.issue(rank, done);
      if (rank != behind || dice.one_in(2)) devices.issue(rank, 1, !dice.one_in(6));
      devices.report(rank, rank == behind ? progress::finished(done) : progress::running(done + 1));
      if (rank != behind) devices.issue(rank, dice.below(3), !dice.one_in(6));
    }
    for (const Finding& finding : devices.job.after(11s).findings) {
      EXPECT_EQ(finding.certainty, suspected) << seed;
      EXPECT_THAT(finding.culprit_ranks, ::testing::IsSubsetOf({behind})) << seed;
      named += finding.culprit_ranks.size();
    }
  }
  EXPECT_GT(named, seeds(500) * 3 / 4);
}

}  // namespace
}  // namespace doctor::test
