#include "monitor/announcer.hpp"

#include "tests/unit/expect.hpp"

namespace doctor::test {
namespace {

// What is printed of a finding that is seen twice, ends, and comes back.
std::vector<std::string> news_of(Effect effect) {
  Announcer announcer;
  std::vector<std::string> news;
  for (const bool resolved : {false, false, true, false}) {
    Finding finding;
    finding.certainty = Certainty::suspected;
    finding.effect = effect;
    finding.resolved = resolved;
    finding.headline = "The headline.";
    news.push_back(announcer.news({.verdict = Verdict::inconclusive, .findings = {finding}}, "", Time{}));
  }
  return news;
}

TEST(Announcer, AStallIsPrintedOnceAndAgainIfItComesBack) {
  using namespace testing;
  EXPECT_THAT(news_of(Effect::stall),
              ElementsAre(HasSubstr("The headline."), "", HasSubstr("resolved"), HasSubstr("The headline.")));
}

TEST(Announcer, OnlyAStallThatIsNoErrorYetIsCalledAWarning) {
  using namespace testing;
  const auto called_a_warning = HasSubstr("This is a warning");
  EXPECT_THAT(news_of(Effect::stall).front(), called_a_warning);
  EXPECT_THAT(news_of(Effect::slowdown).front(), Not(called_a_warning));
  const Finding timed_out{.certainty = Certainty::suspected, .effect = Effect::stall};
  EXPECT_THAT(Announcer().news({.verdict = Verdict::faulty, .findings = {timed_out}}, "", Time{}),
              AllOf(HasSubstr("STALL"), Not(called_a_warning)));
}

TEST(Announcer, AProofThatLapsesForAMomentIsNeitherWithdrawnNorPrintedAgain) {
  const Report hung{.verdict = Verdict::faulty, .findings = {{.certainty = proven, .effect = Effect::hang}}};
  const Report healthy{.verdict = Verdict::healthy};
  Announcer announcer;
  announcer.news(hung, "", 0s);
  EXPECT_THAT(announcer.news(hung, "", 1s), HasSubstr("HANG"));
  EXPECT_EQ(announcer.news(healthy, "", 5s), "");
  EXPECT_EQ(announcer.news(hung, "", 5250ms), "");
  EXPECT_EQ(announcer.news(hung, "", 6s), "");
  EXPECT_EQ(announcer.news(healthy, "", 7s), "");
  EXPECT_THAT(announcer.news(healthy, "", 8s), HasSubstr("resolved"));
}

TEST(Announcer, ARankThatIsLateNowAndThenIsPrintedOnce) {
  EXPECT_EQ(news_of(Effect::slowdown).back(), "");
}

}  // namespace
}  // namespace doctor::test
