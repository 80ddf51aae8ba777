#include <fmt/format.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <numeric>

#include "analyzer/analyze.hpp"
#include "analyzer/report/html.hpp"
#include "analyzer/report/page/timeline_layout.hpp"
#include "analyzer/report/page/wait_graph_layout.hpp"
#include "analyzer/report/perfetto.hpp"
#include "analyzer/words.hpp"
#include "tests/unit/expect.hpp"
#include "tests/unit/random_job.hpp"

namespace doctor::test {
namespace {

using nlohmann::json;
using page::Timeline;
using ::testing::Contains;
using ::testing::Not;
using ::testing::SizeIs;
using ::testing::UnorderedElementsAre;

// The evidence of one job, with its report and what the views make of them.
struct Viewed {
  explicit Viewed(Evidence of_job) : evidence(std::move(of_job)) {}
  Viewed(const std::vector<Program>& programs, const JobOptions& options = {}, Duration time = 11s)
      : Viewed(evidence_of(programs, options, time)) {}

  static Evidence evidence_of(const std::vector<Program>& programs, const JobOptions& options = {},
                              Duration time = 11s) {
    SimulatedJob job(programs, options);
    job.after(time);
    return std::move(job.evidence);
  }

  [[nodiscard]] std::string html() const { return report_html(evidence, report, "dumps/1"); }

  // Each edge as "ranks 0-1 > rank 2", or with "!=" for a mismatch.
  [[nodiscard]] std::vector<std::string> edges() const {
    const page::WaitGraph graph = lay_out_wait_graph(scene);
    std::vector<std::string> texts;
    for (const auto& [from, to, mismatch] : graph.edges) {
      texts.push_back(fmt::format("{} {} {}", name_ranks(graph.nodes[from].ranks), mismatch ? "!=" : ">",
                                  name_ranks(graph.nodes[to].ranks)));
    }
    return texts;
  }

  // The trace's slices of one category, each with the name of its process.
  [[nodiscard]] std::vector<json> slices(const std::string& category, std::size_t most = kMostTraced) const {
    const json trace = json::parse(report_perfetto(evidence, report, most));
    std::vector<json> found;
    std::map<int, std::string> processes;
    for (json event : trace.at("traceEvents")) {
      if (event.at("name") == "process_name") processes[event.at("pid")] = event.at("args").at("name");
      event["process"] = processes.at(event.at("pid"));
      if (event.value("cat", "") == category) found.push_back(event);
    }
    return found;
  }

  Evidence evidence;
  Report report = analyze(evidence);
  std::vector<Job> jobs = find_jobs(evidence);
  page::Scene scene{jobs.at(0), 0, evidence.run, report};
};

Program forward(const std::vector<int>& experts) {
  Program program;
  for (const int expert : experts)
    program += all_gather().labelled("forward", fmt::format("experts.{}", expert));
  return program + all_gather(32).labelled("forward", "head") + step();
}

std::vector<Program> skipped_expert() {
  const Program usual = forward({0, 1, 2});
  return {usual * 41, usual * 40 + forward({0, 2}), usual * 41};
}

// Rows of 8 and columns across them, where rank 21 never issues its row's collective of step 3. It is built
// from one simulated rank, as simulating thousands takes many seconds.
Evidence mesh_with_missing_rank(int size) {
  constexpr int kRow = 8;
  constexpr int kMissing = 21;
  const Program usual = all_reduce().in(1).at(1) + all_reduce(64).in(2).at(2) + step();
  const Evidence stages =
      Viewed::evidence_of({usual * 3 + spins(), usual * 5, usual * 5, usual * 5, usual * 5, usual * 5},
                          {.groups = {{0, 1, 2, 3, 4, 5}, {0, 1, 2, 3, 4, 5}}});
  const auto members = [](int first, int stride, int count) {
    std::vector<int> ranks(count);
    for (int i = 0; i < count; ++i) ranks[i] = first + (i * stride);
    return std::make_shared<const std::vector<int>>(std::move(ranks));
  };
  const auto world = members(0, 1, size);
  std::vector<decltype(members(0, 0, 0))> columns;
  for (int column = 0; column < kRow; ++column) columns.push_back(members(column, kRow, size / kRow));

  Evidence evidence;
  for (int number = 0; number < size; ++number) {
    Rank& rank = evidence.ranks.emplace_back(stages.ranks[number == kMissing ? 0 : 1]);
    rank.identity.rank = number;
    rank.identity.size = size;
    const GroupKey row = 100 + (number / kRow);
    const GroupKey column = 1 + (number % kRow);
    const GroupKey simulated_row = rank.groups[1].key;
    const GroupKey simulated_column = rank.groups[2].key;
    const auto renamed = [&](GroupKey key) {
      return key == simulated_row ? row : key == simulated_column ? column : key;
    };
    rank.groups[0].members = world;
    rank.groups[1] = {.key = row,
                      .name = std::to_string(row),
                      .description = "tp",
                      .members = members(number / kRow * kRow, 1, kRow)};
    rank.groups[2] = {.key = column,
                      .name = std::to_string(column),
                      .description = "dp",
                      .members = columns[number % kRow]};
    for (Operation& op : rank.history) op.group = renamed(op.group);
    // The other rows get through their own collective, and wait in their columns'.
    const bool got_on = number / kRow != kMissing / kRow;
    if (got_on) {
      Operation next = rank.history[rank.history.size() - 2];
      rank.history.back().outcome = Outcome::completed;
      next.id = rank.history.back().id + 1;
      next.issued = rank.history.back().issued;
      std::tie(next.position, next.step, next.outcome, next.ended) =
          std::tuple(3, 3, Outcome::unknown, Time{});
      rank.history.push_back(next);
    }
    for (OpenOperation& open : rank.open) open.operation = rank.history.back();
    rank.issued = {{{row}, number == kMissing ? 3U : 4U}, {{column}, got_on ? 4U : 3U}};
  }
  return evidence;
}

const Timeline::Place& place_of(const Timeline::Row& row, std::uint64_t position) {
  return std::ranges::find(row.cells, position, [](const auto& cell) { return cell.second->position; })
      ->first;
}

TEST(Timeline, MarksWhereTheRanksPartedAndNotWhereTheyBlocked) {
  const Viewed job(skipped_expert());
  const Timeline timeline = lay_out_timeline(job.scene);
  const Timeline::Row& culprit = timeline.rows.at(0);
  ASSERT_THAT(culprit.ranks, ElementsAre(1));
  ASSERT_NE(culprit.divergence.operation, nullptr);
  EXPECT_EQ(culprit.divergence.operation->position, 161);
  EXPECT_EQ(job.scene.wait_of(1)->operation->position, 162);
  EXPECT_EQ(timeline.rows.at(1).divergence.operation, nullptr);
  const auto column = std::ranges::find(timeline.columns, place_of(culprit, 161), &Timeline::Column::place);
  ASSERT_NE(column, timeline.columns.end());
  EXPECT_TRUE(column->wide);
}

TEST(Timeline, KeepsBothADistantDivergenceAndTheEndInView) {
  const Program batch = begins("forward") + begins("backward") + all_reduce() + step();
  const Program usual = batch * 150 + barrier();
  const Viewed job({usual, usual, batch * 3 + begins("forward") + batch * 146 + barrier()},
                   {.capacity = 4096});
  const Timeline timeline = lay_out_timeline(job.scene);
  EXPECT_EQ(timeline.rows.at(0).divergence.step, 3);
  std::vector<std::uint64_t> steps;
  for (const Timeline::Column& column : timeline.columns) steps.push_back(column.place.step);
  EXPECT_THAT(steps, testing::AllOf(Contains(3), Contains(149), Not(Contains(75))));
}

TEST(Timeline, LinesUpHistoriesWithoutStepsByPositionWhateverTheirClocks) {
  Evidence evidence =
      Viewed::evidence_of({all_reduce() * 30, all_reduce() * 30, all_reduce() * 29 + barrier()});
  evidence.ranks[1].history.erase(evidence.ranks[1].history.begin(), evidence.ranks[1].history.begin() + 12);
  for (Operation& op : evidence.ranks[1].history) op.issued += 1h;
  const Viewed job(evidence);
  const Timeline timeline = lay_out_timeline(job.scene);
  EXPECT_FALSE(timeline.has_steps);
  for (const Timeline::Row& row : timeline.rows) EXPECT_EQ(place_of(row, 20), place_of(timeline.rows[0], 20));
}

TEST(Timeline, CountsTheRanksThatItHasNoRowFor) {
  std::vector<Program> programs(40);
  for (std::uint64_t count = 1; Program & program : programs) program = all_gather(count++);
  const Viewed job(programs);
  const Timeline timeline = lay_out_timeline(job.scene);
  EXPECT_THAT(timeline.rows, SizeIs(12));
  EXPECT_THAT(timeline.left_out, SizeIs(28));
  EXPECT_THAT(job.html(), HasSubstr("28 more ranks"));
}

TEST(WaitGraph, FollowsWaitsAcrossGroupsToTheRankThatWaitsForNobody) {
  const Viewed job({all_reduce().in(1), all_reduce().in(1), all_reduce().in(2), spins()},
                   {.groups = {{0, 1, 2}, {2, 3}}});
  EXPECT_THAT(job.edges(), UnorderedElementsAre("ranks 0-1 > rank 2", "rank 2 > rank 3"));
}

TEST(WaitGraph, ShowsACycle) {
  EXPECT_THAT(Viewed({send_to(1), send_to(2), send_to(0)}).edges(),
              UnorderedElementsAre("rank 0 > rank 1", "rank 1 > rank 2", "rank 2 > rank 0"));
}

TEST(WaitGraph, JoinsTheSidesOfAMismatch) {
  EXPECT_THAT(Viewed({all_reduce(), all_reduce(), barrier()}).edges(), ElementsAre("ranks 0-1 != rank 2"));
}

TEST(WaitGraph, FoldsALongChain) {
  std::vector<Program> programs{spins()};
  for (int rank = 1; rank < 40; ++rank) programs.push_back(recv_from(rank - 1));
  EXPECT_THAT(Viewed(programs).edges(),
              UnorderedElementsAre("rank 1 > rank 0", "rank 2 > rank 1", "ranks 3-39 > rank 2",
                                   "ranks 3-39 > ranks 3-39"));
}

TEST(Page, IsAsSmallAtThousandsOfRanksAsAtDozens) {
  const Viewed large(mesh_with_missing_rank(4096));
  expect(large.report.findings.at(0), {missing_rank, suspected, {21}, 3});
  EXPECT_THAT(lay_out_timeline(large.scene).rows, SizeIs(3));
  EXPECT_THAT(large.edges(), testing::AllOf(SizeIs(testing::Le(4)), Contains("ranks 16-20,22-23 > rank 21")));
  EXPECT_LT(large.html().size(), Viewed(mesh_with_missing_rank(64)).html().size() * 3 / 2);
}

TEST(Page, MergesTheCallsThatStacksHaveInCommon) {
  Viewed job({barrier(), barrier(), spins()});
  const Frame outer{"/job/train.py", 70, "outermost"};
  job.report.findings.at(0).stacks = {
      {{2}, "main thread", "sleeping", {{"/job/data.py", 8, "load"}, outer}},
      {{0, 1}, "main thread", "waiting", {{"/job/sync.py", 9, "meet"}, outer}}};
  std::string stacks = job.html();
  stacks = stacks.substr(0, stacks.find("<h2>Ranks")).substr(stacks.find("<h2>Stacks"));
  EXPECT_EQ(stacks.find("in outermost"), stacks.rfind("in outermost"));
  EXPECT_THAT(stacks,
              testing::ContainsRegex("ranks 0-2.*outermost.*rank 2.*load.*sleeping.*ranks 0-1.*meet"));
}

TEST(Page, LeavesOutWhatTheEvidenceHasNothingFor) {
  Evidence evidence = Viewed::evidence_of({barrier(), is_killed(SIGKILL)});
  for (Rank& rank : evidence.ranks) {
    rank.history.clear();
    rank.open.clear();
  }
  EXPECT_THAT(Viewed(evidence).html(),
              testing::AllOf(HasSubstr("killed by SIGKILL"), Not(HasSubstr("<h2>Timeline")),
                             Not(HasSubstr("<svg")), Not(HasSubstr("<h2>Stacks"))));
  const Evidence nothing{.run = {.exit_status = 0}};
  EXPECT_THAT(report_html(nothing, analyze(nothing), ""), HasSubstr("<li>The job was not traced"));
  EXPECT_THAT(report_perfetto(nothing, analyze(nothing)), HasSubstr("The job was not traced"));
}

TEST(Page, ShowsCluesAndWhatEachDeviceIsDoing) {
  Evidence evidence = Viewed::evidence_of({all_reduce() * 2 + step(), spins()}, {.device = true});
  evidence.ranks[0].history.back().device = DeviceState::queued;
  Viewed job(evidence);
  job.report.findings.at(0).clues = {"GPU 3 fell off the bus."};
  EXPECT_THAT(job.html(),
              testing::AllOf(HasSubstr("<li>GPU 3 fell off the bus.</li>"), HasSubstr("queued on its GPU")));
}

TEST(Views, KeepAJobsTextAsText) {
  const std::string hostile = "\"><script>&{}\x1b[2J\xc2\x9b\xff";
  const Program usual = all_reduce().labelled(hostile, hostile) + step();
  Viewed job({usual * 3, usual * 3, usual * 2 + barrier()}, {.identity = {{"host", hostile}}});
  job.report.findings.at(0).clues = {hostile};
  EXPECT_THAT(job.html(), testing::AllOf(HasSubstr("&quot;&gt;&lt;script&gt;&amp;{}?[2J?"),
                                         Not(HasSubstr("<script")), Not(HasSubstr("\x1b"))));
  const std::string shown = "\"><script>&{}?[2J?";
  EXPECT_EQ(job.slices("finding").at(0).at("args").at("clue_1"), shown);
  EXPECT_EQ(job.slices("operation").at(0).at("process"), "rank 0 (waiting) on " + shown);
}

TEST(Views, PutEveryRankOfARandomFaultyJobInOneRowAndNoSliceOverAnother) {
  for (unsigned seed = 0; seed < seeds(40); ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const RandomJob random = random_job(dice);
    std::vector<Program> programs = random.programs();
    plant_fault(dice, random, programs);
    const Viewed job(programs, random.options);
    const Timeline timeline = lay_out_timeline(job.scene);
    std::vector<int> ranks = timeline.left_out;
    for (const Timeline::Row& row : timeline.rows)
      ranks.insert(ranks.end(), row.ranks.begin(), row.ranks.end());
    std::vector<int> all(programs.size());
    std::iota(all.begin(), all.end(), 0);
    EXPECT_THAT(ranks, testing::UnorderedElementsAreArray(all));
    const Finding* finding = job.scene.finding;
    if (finding != nullptr && !finding->culprit_ranks.empty()) {
      EXPECT_THAT(job.html(), testing::ContainsRegex(R"(class="op [a-z0-9 ]*diverged)"));
    }

    std::map<int, std::int64_t> free_from;
    for (const json& slice : job.slices("operation")) {
      const std::int64_t begin = slice.at("ts");
      ASSERT_GE(begin,
                std::exchange(free_from[slice.at("tid")], begin + slice.at("dur").get<std::int64_t>()));
    }
  }
}

TEST(Trace, MarksTheDivergenceAndShowsAWaitUntilTheLastLook) {
  const Viewed job(skipped_expert());
  const std::vector<json> operations = job.slices("operation");
  const json mark = job.slices("divergence").at(0);
  EXPECT_EQ(mark.at("process"), "rank 1 (culprit)");
  const auto marked =
      std::ranges::find(operations, mark.at("ts"), [](const json& op) { return op.at("ts"); });
  ASSERT_NE(marked, operations.end());
  EXPECT_EQ(marked->at("name"), "all_gather (forward: experts.2)");
  EXPECT_EQ(marked->at("args").at("position"), "collective 162");
  EXPECT_NEAR(operations.back().at("dur"), 11e6, 1e3);
}

TEST(Trace, LinesUpHostsByACollectiveAndSaysSo) {
  Evidence evidence = Viewed::evidence_of({train(3) + exits(), train(3) + exits()});
  evidence.ranks[1].identity.host = "far";
  for (Operation& op : evidence.ranks[1].history) {
    op.issued += 9000h;
    op.ended += 9000h;
  }
  const Viewed job(evidence);
  const std::vector<json> operations = job.slices("operation");
  const auto end_of = [](const json& slice) {
    return slice.at("ts").get<int>() + slice.at("dur").get<int>();
  };
  ASSERT_THAT(operations, SizeIs(8));
  EXPECT_EQ(end_of(operations[3]), end_of(operations[7]));
  EXPECT_THAT(job.slices("note").at(0).at("name"), HasSubstr("not by their clocks"));
}

TEST(Trace, KeepsOperationsWithoutTimesInTheirOrder) {
  Evidence evidence = Viewed::evidence_of({train(3) + exits()});
  for (Operation& op : evidence.ranks[0].history) op.issued = op.ended = {};
  const json last = Viewed(evidence).slices("operation").at(3);
  EXPECT_EQ(last.at("ts"), 3000);
  EXPECT_EQ(last.at("args").at("time"), "unknown");
}

TEST(Trace, KeepsTheLatestOperationsOfALargeJobAndAllOfTheCulprits) {
  const Viewed job(skipped_expert());
  std::map<std::string, int> counts;
  for (const json& slice : job.slices("operation", 30)) ++counts[slice.at("process")];
  EXPECT_EQ(counts["rank 0 (waiting)"], 10);
  EXPECT_EQ(counts["rank 1 (culprit)"], 164);
  EXPECT_THAT(job.slices("note", 30).at(0).at("name"), HasSubstr("latest 10 operations"));
}

}  // namespace
}  // namespace doctor::test
