// One rank is late at step after step, and the others wait for it.
//
// Ranks that wait for each other all take equally long over a step. But the late one spends that time
// working and the rest spend it waiting, which each rank's own clock shows.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

using namespace std::chrono_literals;

// The latest steps are judged: a minute of them, and no fewer than this many.
constexpr Duration kWindow = 60s;
constexpr std::size_t kFewestSteps = 10;
constexpr std::size_t kLatePercent = 80;  // of the window's steps
constexpr Duration kLeastCost = 3s;
constexpr int kLateShare = 10;  // a rank is late if it costs one part in this many of a step

Duration busy_in(const StepDigest& digest) {
  return std::accumulate(digest.busy.values.begin(), digest.busy.values.end(), Duration{});
}

struct Lateness {
  std::size_t steps = 0;
  Duration cost{};
  ByPhase<Duration> excess;
  std::uint64_t since = 0;
};

struct Window {
  std::size_t steps = 0;
  Duration length{};
  std::map<int, Lateness> of_rank;
};

void add_step(const std::vector<const Rank*>& ranks, std::vector<const StepDigest*> digests, Window& window) {
  const std::vector<const StepDigest*> by_rank = digests;
  const auto middle = digests.begin() + (std::ssize(digests) - 1) / 2;
  std::ranges::nth_element(digests, middle, {}, [](const StepDigest* digest) { return busy_in(*digest); });
  const StepDigest& typical = **middle;
  const Duration length = busy_in(typical) + typical.waited;
  ++window.steps;
  window.length += length;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    const StepDigest& own = *by_rank[i];
    const Duration cost = std::min(busy_in(own) - busy_in(typical), typical.waited - own.waited);
    if (cost <= length / kLateShare) continue;
    Lateness& lateness = window.of_rank[ranks[i]->number()];
    ++lateness.steps;
    lateness.cost += cost;
    lateness.since = own.step;
    for (std::size_t phase = 0; phase < own.busy.values.size(); ++phase)
      lateness.excess.values[phase] += own.busy.values[phase] - typical.busy.values[phase];
  }
}

// Step 0 is left out, as it includes starting up.
Window latest_window(const std::vector<const Rank*>& ranks) {
  Window window;
  for (std::uint64_t step = std::ranges::min(ranks, {}, &Rank::steps)->steps; step-- > 1;) {
    std::vector<const StepDigest*> digests;
    for (const Rank* rank : ranks) digests.push_back(find_digest(*rank, step));
    if (std::ranges::count(digests, nullptr) != 0 ||
        (window.length >= kWindow && window.steps >= kFewestSteps))
      break;
    add_step(ranks, std::move(digests), window);
  }
  return window;
}

struct Wording {
  const char* phase;
  const char* where;
  const char* advice;
};

Wording wording_of(const Lateness& lateness) {
  const auto& excess = lateness.excess.values;
  constexpr const char* kCompute =
      "Compare that rank's batches and its device with the others': longer samples, a throttled GPU, or "
      "another process on its cores.";
  switch (static_cast<Phase>(std::ranges::max_element(excess) - excess.begin())) {
    case Phase::data:
      return {"data", "waiting for its next batch",
              "Look at that rank's data: its storage, its shard's samples, and the cores left for its "
              "DataLoader workers."};
    case Phase::forward:
      return {"forward", "in forward", kCompute};
    case Phase::inference:
      return {"inference", "in forwards without gradients", kCompute};
    case Phase::backward:
      return {"backward", "in backward", kCompute};
    case Phase::optimizer:
      return {"optimizer", "in the optimizer's step", kCompute};
    default:
      return {
          "other", "outside backward, the optimizer, and any DataLoader or wrapped forward",
          "Look at the rest of that rank's step, such as reading data, logging, saving, or the forward of a "
          "model that DDP or FSDP does not wrap."};
  }
}

}  // namespace

std::vector<Finding> diagnose_straggler(const Situation& situation) {
  std::vector<const Rank*> ranks;
  std::ranges::copy_if(situation.job.ranks | std::views::values, std::back_inserter(ranks),
                       [](const Rank* rank) { return rank->steps > kFewestSteps; });
  if (ranks.size() < 2) return {};
  Window window = latest_window(ranks);
  std::erase_if(window.of_rank, [&](const auto& entry) {
    return entry.second.steps * 100 < window.steps * kLatePercent || entry.second.cost < kLeastCost;
  });
  if (window.steps < kFewestSteps || window.of_rank.empty()) return {};

  const auto& [slowest, lateness] =
      *std::ranges::max_element(window.of_rank, {}, [](const auto& entry) { return entry.second.cost; });
  const Wording wording = wording_of(lateness);
  Finding finding{.kind = FindingKind::straggler,
                  .severity = Severity::warning,
                  .effect = Effect::slowdown,
                  .step = lateness.since,
                  .label = Label{wording.phase},
                  .advice = wording.advice,
                  .key = "straggler"};
  for (const Rank* rank : ranks)
    (window.of_rank.contains(rank->number()) ? finding.culprit_ranks : finding.waiting_ranks)
        .push_back(rank->number());
  finding.cost = lateness.cost / static_cast<std::int64_t>(window.steps);
  finding.headline =
      fmt::format("{} the job {}% of its time.", ranks_that(finding.culprit_ranks, "costs", "cost"),
                  100 * lateness.cost / window.length);
  finding.summary = fmt::format(
      "Rank {} was late in {} of the last {} steps, by {} ms a step and {} in all. It spends that time {}.",
      slowest, lateness.steps, window.steps, *finding.cost / 1ms, in_seconds(lateness.cost), wording.where);
  return {finding};
}

}  // namespace doctor
