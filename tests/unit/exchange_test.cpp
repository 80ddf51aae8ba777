#include <unistd.h>

#include "monitor/exchange/job_clock.hpp"
#include "monitor/exchange/roster.hpp"
#include "monitor/exchange/shared_folder.hpp"
#include "monitor/exchange/signs.hpp"
#include "tests/unit/expect.hpp"
#include "tests/unit/random_job.hpp"

namespace doctor::test {
namespace {

namespace fs = std::filesystem;

// With a monitor for each rank.
Worry worry_after(SimulatedJob job, Duration time) {
  job.after(time);
  Roster roster;
  for (const Rank& rank : job.evidence.ranks) {
    const Evidence own{{rank}};
    SignReader reader;
    reader.follow(own);
    roster.hear(std::to_string(rank.number()), encode_summary({.signs = reader.read(own, {})}), 1s);
  }
  return roster.worry(5s);
}

TEST(Signs, AJobThatOnlyWaitsAWhileForOneRankIsNotLookedInto) {
  EXPECT_EQ(worry_after(SimulatedJob({train(9), train(5) + spins()}), 4s), Worry::none);
  EXPECT_EQ(worry_after(SimulatedJob({train(9), train(5) + spins()}), 6s), Worry::wait);
}

TEST(Signs, ACycleOrADeathIsLookedIntoAtOnce) {
  EXPECT_EQ(worry_after(SimulatedJob({recv_from(1), recv_from(0)}), 1s), Worry::grave);
  EXPECT_EQ(worry_after(SimulatedJob({train(9), train(5) + raises()}), 0s), Worry::grave);
}

TEST(Signs, AMismatchShowsThoughTheHostsHaveRunOnToDifferentPlaces) {
  const auto with_first = [](const Program& odd_one) {
    Program ahead = all_reduce(8);
    Program behind = odd_one;
    for (int i = 0; i < 11; ++i) ahead = ahead + all_reduce();
    for (int i = 0; i < 9; ++i) behind = behind + all_reduce();
    return worry_after(SimulatedJob({ahead, behind}, {.device = true}), 0s);
  };
  EXPECT_EQ(with_first(all_reduce(8)), Worry::none);
  EXPECT_EQ(with_first(all_reduce(4)), Worry::oddity);
}

TEST(SignsProperty, ALegalJobThatHasEndedCallsForNoLook) {
  for (unsigned seed = 0; seed < seeds(500); ++seed) {
    Dice dice(seed);
    const RandomJob legal = random_job(dice);
    ASSERT_LE(worry_after(SimulatedJob(legal.programs(), legal.options), 1s), Worry::none) << seed;
  }
}

TEST(Roster, AJobIsReplacedOnlyByAWholeOneThatCameLateAndOnlyOnceItHasGone) {
  using enum Summary::Stage;
  Roster roster;
  const auto replaced_after = [&](const char* name, Summary::Stage stage, bool came_late) {
    roster.hear(name, encode_summary({.stage = stage, .came_late = came_late, .signs = {2, 1}}), 1s);
    return roster.has_been_replaced();
  };
  EXPECT_FALSE(replaced_after("old", ended, false));
  EXPECT_FALSE(replaced_after("new", running, true));
  EXPECT_FALSE(replaced_after("other old", running, false));
  EXPECT_FALSE(replaced_after("other new", running, true));
  EXPECT_TRUE(replaced_after("other old", ended, false));
}

class TwoMonitors : public ::testing::Test {
 protected:
  // Only the first goes on writing.
  bool second_is_silent_at(Time time, bool first_was_delayed = false) {
    roster.hear("first", encode_summary({.beat = ++beat, .was_delayed = first_was_delayed}), time);
    roster.hear("second", encode_summary({}), time);
    roster.judge_silence(time);
    return roster.members().at("second").silent;
  }

  Roster roster;
  std::uint64_t beat = 0;
};

TEST_F(TwoMonitors, OneThatStopsWritingIsSilent) {
  EXPECT_FALSE(second_is_silent_at(100s));
  EXPECT_FALSE(second_is_silent_at(104s));
  EXPECT_TRUE(second_is_silent_at(105s));
}

TEST_F(TwoMonitors, ASlowFolderExcusesItButNotForEver) {
  for (Time time = 100s; time < 165s; time += 4s) EXPECT_FALSE(second_is_silent_at(time, true));
  EXPECT_TRUE(second_is_silent_at(170s, true));
}

TEST(JobClock, FollowsTheBoardOnlyWhereItsOwnClockCannotBeRight) {
  for (const Duration skew : {Duration(-2h), Duration(0s), Duration(3s)}) {
    JobClock clock;
    const Duration own = clock.offset();
    clock.hear(100s + own + skew, 100s + 150ms);
    clock.hear(101s + own + skew, 101s + 20ms);
    EXPECT_EQ(clock.offset() - own, skew == 0s ? 0s : skew - 20ms);
  }
}

TEST(SharedFolder, OneClaimWinsATermAndAFolderThatOthersCanWriteIsRefused) {
  const fs::path out = fs::temp_directory_path() / ("nccl-doctor-exchange-" + std::to_string(getpid()));
  for (const char* name : {"a", "b"}) {
    fs::create_directories(out / name);
    const SharedFolder folder(out / name);
    ASSERT_TRUE(folder.open());
    folder.claim_term(1, {.run = "1f", .reporter = name});
    EXPECT_EQ(folder.present_term(), 1);
    EXPECT_EQ(folder.read_board(1).value().reporter, "a");
  }
  fs::permissions(out / ".exchange", fs::perms::all);
  EXPECT_FALSE(SharedFolder(out / "a").open());
  fs::remove_all(out);
}

TEST(Messages, AnOrderIsForALatecomerOnlyIfItNamesIt) {
  const Board written{.run = "1f", .addressees = {.spared = {"other job"}, .late_but_meant = {"requeued"}}};
  const Addressees read = decode_board(encode_board(written)).value().addressees;
  EXPECT_TRUE(read.include("requeued", true));
  EXPECT_FALSE(read.include("unheard of", true));
  EXPECT_TRUE(read.include("unheard of", false));
  EXPECT_FALSE(read.include("other job", false));
}

TEST(Messages, OneThatIsCutShortOrLeadsOutOfTheFolderIsIgnored) {
  const std::string board = encode_board({.run = "1f"});
  const std::string summary = encode_summary({});
  EXPECT_TRUE(decode_board(board) && decode_summary(summary));
  for (std::size_t size = 0; size + 1 < board.size(); ++size)
    EXPECT_FALSE(decode_board(board.substr(0, size)));
  EXPECT_FALSE(decode_summary(board) || decode_summary(std::string(100000, '[')));
  EXPECT_FALSE(decode_board(encode_board({.run = "../.."})));
}

}  // namespace
}  // namespace doctor::test
