// What a missing rank is doing, from its inspection.
#include <unistd.h>

#include "analyzer/analyze.hpp"
#include "analyzer/read/dump.hpp"
#include "analyzer/read/inspection_json.hpp"
#include "tests/unit/expect.hpp"

namespace doctor::test {
namespace {

using ::testing::Field;
using ::testing::Not;
using State = ThreadState;

Frame own(const std::string& function, int line = 7) {
  return {"/job/train.py", line, function};
}

Frame library(const std::string& file, const std::string& function) {
  return {"/env/lib/python3.11/" + file, 1, function};
}

InspectedThread thread(State state, const std::vector<Frame>& python) {
  return {.state = state, .python = python, .lasting = python.size()};
}

// It was forked from the rank, and has the rank's frames beneath its own.
InspectedProcess worker(State state, std::vector<Frame> frames) {
  frames.insert(frames.end(), {library("torch/utils/data/_utils/worker.py", "_worker_loop"),
                               library("multiprocessing/process.py", "_bootstrap"), own("main")});
  return {.threads = {thread(state, frames)}};
}

InspectedProcess idle_worker() {
  return worker(State::io, {library("multiprocessing/queues.py", "get")});
}

InspectedProcess rank_in_loader() {
  return {.threads = {
              thread(State::io, {library("torch/utils/data/dataloader.py", "_try_get_data"), own("main")})}};
}

class Activity : public ::testing::Test {
 protected:
  void SetUp() override { job.after(8s); }

  void inspect(int rank, std::vector<InspectedProcess> processes) {
    job.process(rank).inspection = std::make_shared<Inspection>(
        Inspection{.taken = job.now(), .span = 1s, .processes = std::move(processes)});
  }

  Finding finding_with(std::vector<InspectedProcess> processes) {
    inspect(1, std::move(processes));
    return job.finding_after(3s);
  }

  Finding finding_with_threads(std::vector<InspectedThread> threads, bool gil_held = false) {
    return finding_with({{.gil_held = gil_held, .threads = std::move(threads)}});
  }

  SimulatedJob job{{train(5), train(4) + spins() + train(1), train(5)}};
};

TEST_F(Activity, ASpinningRankIsPlacedInItsLoopAndNotInAHelperThatReturns) {
  InspectedThread main = thread(State::running, {own("is_valid"), own("pick_negative"), own("main")});
  main.lasting = 2;
  const Finding finding = finding_with_threads({main});
  EXPECT_EQ(finding.location, own("pick_negative"));
  EXPECT_THAT(finding.summary, HasSubstr("Rank 1 is spinning in pick_negative (train.py:7)."));
}

TEST_F(Activity, TheStuckWorkerIsFoundAmongIdleOnes) {
  const Finding finding =
      finding_with({rank_in_loader(), idle_worker(), worker(State::lock, {own("collate")}), idle_worker()});
  EXPECT_EQ(finding.location, own("collate"));
  EXPECT_EQ(finding.pattern, "stuck_data_loader");
  EXPECT_THAT(finding.advice, HasSubstr("when the worker was forked"));
  ASSERT_EQ(finding.stacks.size(), 2);
  EXPECT_EQ(finding.stacks[1].thread, "DataLoader worker");
  EXPECT_THAT(finding.stacks[1].python, ElementsAre(own("collate")));
  expect_golden(job.analyze(), "stuck_data_loader");
}

TEST_F(Activity, NoWorkerIsBlamedWhenAllAreIdle) {
  const Finding finding = finding_with({rank_in_loader(), idle_worker()});
  EXPECT_EQ(finding.location, own("main"));
  EXPECT_EQ(finding.pattern, "");
}

TEST_F(Activity, ABusyWorkerIsNotBlamedWhenTheRankIsNotWaitingForIt) {
  const Finding finding = finding_with({{.threads = {thread(State::lock, {own("log_metrics")})}},
                                        worker(State::running, {own("__getitem__")})});
  EXPECT_EQ(finding.location, own("log_metrics"));
}

TEST_F(Activity, AQueueLeadsToItsProducerOnlyIfThereIsNoOther) {
  const InspectedThread main = thread(State::lock, {library("queue.py", "get"), own("main")});
  const InspectedThread producer = thread(State::io, {own("prefetch")});
  const InspectedThread heartbeat = thread(State::sleeping, {own("heartbeat")});
  EXPECT_EQ(finding_with_threads({main, heartbeat, producer}).location, own("prefetch"));
  EXPECT_EQ(finding_with_threads({main, heartbeat}).location, own("main"));
  EXPECT_EQ(finding_with_threads({main, producer, thread(State::io, {own("upload")})}).location, own("main"));
}

TEST_F(Activity, APrefetchThreadLeadsOnToItsWorker) {
  InspectedProcess rank = rank_in_loader();
  rank.threads.insert(rank.threads.begin(), thread(State::lock, {library("queue.py", "get"), own("train")}));
  EXPECT_EQ(finding_with({rank, worker(State::io, {own("__getitem__")})}).location, own("__getitem__"));
}

TEST_F(Activity, ANativeStackEndsAtPythonAndLeavesTheInterpreterOut) {
  InspectedThread main = thread(State::io, {own("main")});
  const Frame poll{"/lib/libc.so.6", 0, "poll"};
  const Frame wait{"/env/libtorch_cpu.so", 0, "c10d::TCPStore::wait"};
  main.native = {poll,
                 wait,
                 {"/bin/python3.11", 0, "slot_tp_call"},
                 {"/bin/python3.11", 0, "_PyEval_EvalFrameDefault"},
                 {"/env/libtorch_cpu.so", 0, "outer"}};
  const Finding finding = finding_with_threads({main});
  EXPECT_EQ(finding.pattern, "store_wait");
  EXPECT_THAT(finding.stacks.at(0).native, ElementsAre(poll, wait));
}

TEST_F(Activity, TheGilIsHeldByTheThreadThatRuns) {
  InspectedThread main = thread(State::lock, {own("main")});
  main.wakes_per_second = 190;
  const Finding finding = finding_with_threads(
      {main, thread(State::sleeping, {own("heartbeat")}), thread(State::running, {own("match")})}, true);
  EXPECT_EQ(finding.location, own("match"));
  EXPECT_EQ(finding.pattern, "gil_held");
}

TEST_F(Activity, WritingIsProgressAndLoggingIsNot) {
  InspectedThread main = thread(State::sleeping, {own("save")});
  main.written = 80;
  EXPECT_EQ(finding_with_threads({main}).pattern, "sleeping");
  main.written = 40'000'000;
  EXPECT_THAT(finding_with_threads({main}).summary, HasSubstr("making progress (40 MB written in 1.0 s)"));
}

TEST_F(Activity, RanksWithOneStackAppearOnceAfterTheCulprit) {
  const Frame tracers{"/lib/nccl_doctor_tracer/waits.py", 1, "wait"};
  for (const int rank : {0, 2}) inspect(rank, {{.threads = {thread(State::lock, {tracers, own("reduce")})}}});
  const Finding finding = finding_with_threads(
      {thread(State::sleeping, {own("poll")}), thread(State::lock, {library("threading.py", "wait")})});
  ASSERT_THAT(finding.stacks, ElementsAre(Field(&SharedStack::ranks, ElementsAre(1)),
                                          Field(&SharedStack::ranks, ElementsAre(0, 2))));
  EXPECT_THAT(finding.stacks[1].python, ElementsAre(own("reduce")));
  EXPECT_EQ(finding.stacks[1].state, "waiting in all_reduce");
}

TEST_F(Activity, AnInspectionFromBeforeTheLatestProgressIsIgnored) {
  job.process(1).inspection = std::make_shared<Inspection>(
      Inspection{.taken = job.evidence.ranks[1].last_progress - 1ns,
                 .processes = {{.threads = {thread(State::lock, {own("old")})}}}});
  const Finding finding = job.finding_after(3s);
  EXPECT_THAT(finding.summary, Not(HasSubstr("old")));
  EXPECT_THAT(finding.stacks, IsEmpty());
}

TEST_F(Activity, ASavedDumpGivesTheSameFinding) {
  const Finding live = finding_with({rank_in_loader(), worker(State::io, {own("__getitem__")})});
  job.evidence.run.aborted = true;
  const auto folder =
      std::filesystem::temp_directory_path() / ("nccl-doctor-activity-" + std::to_string(getpid()));
  job.save(folder);
  const Finding saved = analyze(Dump(folder).take_evidence(false), {}).findings.at(0);
  std::filesystem::remove_all(folder);
  EXPECT_EQ(saved.location, own("__getitem__"));
  EXPECT_EQ(saved.summary, live.summary);
}

TEST(InspectionJson, WhatIsNotAnInspectionIsDropped) {
  for (const std::string& text :
       {std::string("{"), std::string("[]"), std::string(100'000, '['),
        std::string(R"({"taken_ns": 1, "span_ns": 1, "ptrace_denied": false, "processes": []})")}) {
    EXPECT_EQ(decode_inspection(text), nullptr) << text.substr(0, 80);
  }
}

TEST(InspectionJson, ALargeOneIsCutToFitAndKeepsTheRank) {
  const InspectedProcess deep{
      .threads = {thread(State::lock, std::vector(128, own(std::string(500, 'f') + "\xff")))}};
  const auto decoded = decode_inspection(encode_inspection({.processes = std::vector(64, deep)}));
  ASSERT_NE(decoded, nullptr);
  EXPECT_LT(decoded->processes.size(), 64);
  EXPECT_EQ(decoded->processes[0].threads[0].python.size(), 128);
}

}  // namespace
}  // namespace doctor::test
