// From where the job blocked to why: each known mistake, beside evidence that must not be taken for it.
#include <boost/algorithm/string/split.hpp>

#include "analyzer/analyze.hpp"
#include "analyzer/cause/advice.hpp"
#include "analyzer/cause/statements.hpp"
#include "analyzer/frames.hpp"
#include "analyzer/read/source_file.hpp"
#include "tests/unit/expect.hpp"
#include "tests/unit/random_job.hpp"

namespace doctor::test {
namespace {

std::vector<std::string> lines_of(const std::string& script) {
  std::vector<std::string> lines;
  boost::split(lines, script, [](char c) { return c == '\n'; });
  return lines;
}

void give_source(SimulatedJob& job, const std::string& script) {
  const std::vector<std::string> lines = lines_of(script);
  for (int line = 1; line <= std::ssize(lines); ++line)
    job.evidence.run.sources[{"/job/train.py", line}] = source_line(lines, line);
}

Report run_script(const std::vector<Program>& programs, const std::string& script) {
  SimulatedJob job(programs);
  give_source(job, script);
  return job.after(1s);
}

constexpr const char* kScript = R"(for batch in loader:
    if len(batch) > 0:
        dist.all_gather(lengths, length)
    loss = model(batch)
    loss = model(batch)
    loss.backward()
    optimizer.step()
    if dist.get_rank() == 0:
        log(global_mean(loss))
    if loss < best:
        save_sharded(model)
dist.barrier())";

Program trains(int steps) {
  return (begins("forward") + begins("backward") + all_reduce().at(6) + step()) * steps;
}

Program ends() {
  return barrier().at(12);
}

TEST(DroppedBatch, IsDatedFromItsForwardThoughTheJobBlocksEightStepsLater) {
  const Report report =
      run_script({trains(12), trains(12), trains(3) + begins("forward") + trains(8) + ends()}, kScript);
  expect(report.findings.at(0), {collective_mismatch, proven, {2}, 3});
  expect_golden(report, "dropped_batch");
}

TEST(DroppedBatch, TheRanksThatDroppedAreNamedThoughTheyAreTheMajority) {
  const auto drops_at = [](int at) { return trains(at) + begins("forward") + trains(11 - at) + ends(); };
  expect(SimulatedJob({trains(12), drops_at(5), drops_at(2)}).finding_after(1s),
         {collective_mismatch, proven, {1, 2}, 2});
}

TEST(DroppedBatch, IsFoundWhenTheRankThenExits) {
  const Finding finding =
      SimulatedJob({trains(9), trains(2) + begins("forward") + trains(6) + exits()}).finding_after(1s);
  expect(finding, {rank_died, proven, {1}, 2});
  EXPECT_EQ(finding.pattern, "dropped_batch");
}

TEST(DroppedBatch, IsFoundInALaterEpochWhoseEndIsRoutine) {
  const Program metric = begins("data") + runs_out_of_data() + all_reduce(1).at(9);
  const Program epoch = trains(5) + metric;
  SimulatedJob job({epoch * 3, epoch * 2 + trains(2) + begins("forward") + trains(2) + metric});
  const Finding finding = job.finding_after(1s);
  expect(finding, {collective_mismatch, proven, {1}, 12});
  EXPECT_EQ(finding.pattern, "dropped_batch");
}

TEST(DroppedBatch, AnEpochsLastIsToldFromASecondForwardForOneBatch) {
  const Program forward = begins("forward") + all_gather().labelled("forward", "layer");
  const Program batch = begins("data") + forward;
  const Program rest = begins("backward") + all_reduce().labelled("backward", "layer") + step();
  const auto pattern_of = [&](const Program& departure) {
    const Program usual = (batch + rest) * 5;
    return SimulatedJob({usual, usual, (batch + rest) * 3 + batch + departure}).finding_after(1s).pattern;
  };
  EXPECT_EQ(pattern_of(begins("data") + runs_out_of_data() + batch), "dropped_batch");
  EXPECT_NE(pattern_of(forward), "dropped_batch");
}

TEST(DroppedBatch, AnExtraForwardOnARankThatKeepsTrainingIsNotOne) {
  const Finding finding =
      SimulatedJob({trains(3) + begins("forward") + trains(6), trains(8) + ends()}).finding_after(1s);
  expect(finding, {collective_mismatch, proven, {1}, 8});
  EXPECT_EQ(finding.pattern, "left_loop_early");
}

TEST(Microbatches, ARankThatSplitsItsBatchIsNamedAndNobodyIsSaidToHaveDroppedOne) {
  const Program pass = begins("forward") + begins("backward") + all_reduce().at(6).labelled("backward", "");
  const Program one = begins("data") + pass + step();
  const Program even = one * 10 + ends();
  const Report report =
      run_script({even, even, one * 3 + begins("data") + pass * 2 + step() + one * 6}, kScript);
  expect(report.findings.at(0), {collective_mismatch, proven, {2}, 3});
  expect_golden(report, "uneven_microbatches");
}

TEST(Statement, AStringThatAnOptionIsComparedWithIsNoTestOfTheRank) {
  const auto tests_the_rank = [](const char* text) { return Statement{"t.py", {1, text}}.tests_the_rank(); };
  EXPECT_FALSE(tests_the_rank("if mode == 'rank0' and step % 5 == 4:"));
  EXPECT_TRUE(tests_the_rank("if mode == 'eval' and is_rank0:"));
  EXPECT_TRUE(tests_the_rank("if role == 'master':"));
}

TEST(Slip, AnExtraCollectiveThatPairsSilentlyIsFoundFromTheEndOfTheLoop) {
  const Report report =
      run_script({trains(4) + all_reduce().at(9) + trains(8) + ends(), trains(12) + ends()}, kScript);
  expect(report.findings.at(0), {collective_mismatch, proven, {0}, 4});
  expect_golden(report, "rank_only_collective");
}

TEST(Slip, ACollectiveThatIsAlwaysWrittenOnTwoLinesIsNotOne) {
  const auto steps = [](int line, int count) {
    return (all_reduce().at(line) + all_gather() + step()) * count;
  };
  const Program short_one = steps(2, 6) + all_reduce().at(2) + barrier();
  expect(SimulatedJob({steps(1, 7), steps(1, 7), short_one}).finding_after(1s),
         {collective_mismatch, proven, {2}, 6});
}

TEST(ControlFlow, ARankThatDecidesAloneIsShownItsCondition) {
  const Report report = run_script({trains(9), trains(5) + all_gather().at(11), trains(9)}, kScript);
  expect_golden(report, "local_decision");
}

TEST(ControlFlow, ATestOfTheRankBreaksATie) {
  const Finding finding = run_script({trains(1), all_gather().at(9)}, kScript).findings.at(0);
  expect(finding, {collective_mismatch, proven, {1}, 0});
  EXPECT_EQ(finding.location->line, 9);
}

TEST(ControlFlow, ItBreaksNoneIfAThirdRankWasLastSeenBeforeTheyParted) {
  SimulatedJob job({trains(1), all_gather().at(9), spins()});
  give_source(job, kScript);
  expect(job.finding_after(1s), {collective_mismatch, proven, {1}, 0});
  job.evidence.ranks[2].observed = job.evidence.ranks[0].history.front().issued - 1s;
  expect(doctor::analyze(job.evidence).findings.at(0), {collective_mismatch, proven, {}, 0});
}

TEST(ControlFlow, ARankThatPassesABranchByIsShownTheConditionThatTheOthersMet) {
  const Program whole = all_gather().at(3) + trains(1);
  const Finding finding = run_script({whole * 5, whole * 5, whole * 4 + trains(1)}, kScript).findings.at(0);
  expect(finding, {collective_mismatch, proven, {2}, 4});
  EXPECT_THAT(finding.summary,
              HasSubstr("Ranks 0-1 entered `if len(batch) > 0:` (train.py:2), and rank 2 did not."));
}

TEST(ControlFlow, LeavingALoopIsCalledUnevenDataOnlyIfTheLoaderRanOut) {
  EXPECT_EQ(run_script({trains(8), trains(7) + ends()}, kScript).findings.at(0).pattern, "left_loop_early");
  expect_golden(run_script({trains(8), trains(7) + begins("data") + runs_out_of_data() + ends()}, kScript),
                "uneven_batches");
}

TEST(ControlFlow, AConditionThatIsAlikeOnEveryRankIsNoCause) {
  const Finding finding = run_script({trains(8), trains(7) + barrier().at(9)}, R"(for batch in loader:
    pass
    pass
    pass
    pass
    loss.backward()
    optimizer.step()
if args.local_rank != -1 and dist.get_world_size() > 1:
    dist.barrier())")
                              .findings.at(0);
  EXPECT_EQ(finding.pattern, "left_loop_early");
}

TEST(ControlFlow, TheRootsHalfOfACallThatIsWrittenTwiceIsNoCause) {
  const auto steps = [](int line, int count) { return (trains(1) + barrier().at(line)) * count; };
  const Finding finding =
      run_script({steps(9, 6), steps(11, 5) + trains(1) + all_gather().at(13)}, R"(for batch in loader:
    pass
    pass
    pass
    pass
    loss.backward()
    optimizer.step()
    if rank == 0:
        dist.barrier()
    else:
        dist.barrier()
for part in parts:
    dist.all_gather(parts, part))")
          .findings.at(0);
  EXPECT_THAT(finding.culprit_ranks, ElementsAre(1));
  EXPECT_EQ(finding.pattern, "left_loop_early");
}

TEST(ControlFlow, WhereNoRuleFitsNoneIsClaimed) {
  const Finding finding =
      run_script({trains(4), trains(4), trains(3) + all_gather().at(4)}, kScript).findings.at(0);
  EXPECT_EQ(finding.pattern, "");
  EXPECT_EQ(finding.summary, "At collective 4 of the default group, the ranks are in different collectives.");
}

TEST(UnpaddedGather, ShowsBothSizes) {
  const Program gathers = (all_gather(16).at(3) + trains(1)) * 2;
  expect_golden(run_script({gathers + all_gather(16).at(3), gathers + all_gather(11).at(3)}, kScript),
                "unpadded_gather");
}

TEST(DdpReducer, TheRanksThatLackAGradientAreNamedThoughTheyAreTheMajority) {
  const Program lacks = trains(4) + remarks("unreduced", "vision.weight vision.bias") + step() + ends();
  const Report report = run_script({lacks, trains(5), lacks}, kScript);
  expect(report.findings.at(0), {collective_mismatch, proven, {0, 2}, 4});
  expect_golden(report, "unused_parameter");
}

TEST(DdpReducer, AReducerThatWasLeftWaitingLongAgoExplainsNothing) {
  const Program once = remarks("unreduced", "head.weight") + trains(8);
  EXPECT_EQ(SimulatedJob({once, trains(7) + ends()}).finding_after(1s).pattern, "left_loop_early");
}

TEST(SkippedCollective, AStageThatGoesPastOneIsNamedAndNotTheStageThatItThenBlocks) {
  const Program first = send_to(1) + recv_from(1) + step();
  const Program middle = recv_from(0) + send_to(2).at(1) + send_to(0) + step();
  const Program last = recv_from(1) + step();
  SimulatedJob job({first * 5, middle * 4 + all_reduce(), last * 4 + all_reduce()});
  expect(job.finding_after(1s), {deadlock, proven, {0}, 4});
  expect_golden(job.analyze(), "skipped_collective");
}

TEST(Advice, EveryPatternHasAFixAndAFrameworkGetsItsOwn) {
  Finding finding;
  for (int pattern = 0; pattern <= static_cast<int>(Pattern::stale_optimizer); ++pattern) {
    advise(static_cast<Pattern>(pattern), 0, finding);
    EXPECT_THAT(finding.advice, ::testing::EndsWith("."));
    EXPECT_TRUE(is_known_mistake(finding.pattern)) << pattern;
  }
  EXPECT_EQ(finding.pattern, "stale_optimizer");
  advise(Pattern::unused_parameter, trait::kTransformers | trait::kAccelerate, finding);
  EXPECT_THAT(finding.advice, HasSubstr("ddp_find_unused_parameters=True"));
}

TEST(Frames, TheUsersLineIsToldFromTheLibraryThatMadeTheCall) {
  const Frame torch{"/env/site-packages/torch/distributed/distributed_c10d.py", 1, "all_gather"};
  const Frame accelerate{"/env/site-packages/accelerate/utils/operations.py", 2, "gather"};
  const Frame trl{"/env/site-packages/trl/trainer/sft_trainer.py", 3, "compute_loss"};
  const Frame own{"/job/accelerate/train.py", 4, "main"};
  const Stack stack = stack_of(std::array{&torch, &accelerate, &trl, &own}, "");
  EXPECT_THAT(stack.users, ElementsAre(own));
  EXPECT_EQ(stack.caller, trl);
  EXPECT_EQ(stack.traits, trait::kAccelerate | trait::kInsideTrl);
  EXPECT_EQ(stack_of(std::array{&own}, "").traits, 0);
}

TEST(SourceFile, FindsTheBlocksAroundALineHoweverTheFileWasSaved) {
  for (const std::string end : {"\n", "\r\n"}) {
    std::string script;
    for (const char* line :
         {"if main:", "\tdef train():", "\t\twhile (", "\t\t\tstep < 9", "\t\t):", "", "# note",
          "\t\t\tif a:", "\t\t\t\tpass", "\t\t\telse:", "\t\t\t\twith lock:", "\t\t\t\t\tsave()  # why"})
      script += line + end;
    const SourceLine source = source_line(lines_of(script), 12);
    EXPECT_EQ(source.text, "save()");
    EXPECT_THAT(source.blocks, ElementsAre(SourceLine::Block{10, "if a: ... else:"},
                                           SourceLine::Block{3, "while ( step < 9 ):"}));
  }
}

TEST(SourceFile, FindsWhatCanTurnARankAwayBeforeALine) {
  const SourceLine source = source_line(lines_of(R"(@master_only
def save():
    if (
        done
    ):
        log()
        return None
    if nested:
        if deeper:
            return
    if other:
        return
    else:
        pass
    for part in parts:
        if not part: continue
        if part: log()
        barrier()
        if later:
            break)"),
                                        18);
  using Block = SourceLine::Block;
  EXPECT_THAT(source.guards, ElementsAre(Block{16, "if not part: continue"}, Block{3, "if ( done ):"},
                                         Block{1, "@master_only"}));
}

TEST(SourceFileProperty, BlocksLieAboveTheLineWhateverTheText) {
  constexpr std::array kWords{"if a:",    "else:",     "elif", "):",     "for", "#",           "",
                              "def f():", "if b: c()", "\xff", "return", "@a",  "if c: break", "if"};
  for (unsigned seed = 0; seed < seeds(5000); ++seed) {
    Dice dice(seed);
    std::vector<std::string> lines(dice.below(12));
    for (std::string& line : lines)
      line = std::string(dice.below(4), ' ') + kWords.at(dice.below(kWords.size()));
    int below = dice.below(14);
    const SourceLine source = source_line(lines, below);
    for (const SourceLine::Block& guard : source.guards)
      ASSERT_TRUE(guard.line >= 1 && guard.line < below) << "seed " << seed;
    ++below;
    for (const SourceLine::Block& block : source.blocks) {
      ASSERT_TRUE(block.line >= 1 && block.line < below) << "seed " << seed;
      below = block.line;
    }
  }
}

}  // namespace
}  // namespace doctor::test
