#include "analyzer/cause/own_steps.hpp"

#include <algorithm>
#include <utility>

namespace doctor {
namespace {

// Fewer look like a collective that was left out.
constexpr std::uint32_t kFewestOwnSteps = 3;

// The number of steps from `step` on in which the rank is known to have issued nothing.
std::uint64_t silent_steps(const Rank& rank, std::uint64_t step) {
  const auto next = std::ranges::lower_bound(rank.history, step, {}, &Operation::step);
  return next == rank.history.begin() || next == rank.history.end() ? 0 : next->step - step;
}

}  // namespace

std::vector<std::pair<const StepDigest*, const StepDigest*>> pair_steps(const Rank& rank, const Rank& peer) {
  std::vector<std::pair<const StepDigest*, const StepDigest*>> pairs;
  std::uint64_t own_steps = 0;
  std::uint64_t peers_own_steps = 0;
  std::uint64_t resumes_at = 0;
  for (const StepDigest& digest : rank.digests) {
    if (digest.step < resumes_at) continue;
    const std::uint64_t common = digest.step - own_steps;
    const std::uint64_t own = silent_steps(rank, digest.step);
    const std::uint64_t theirs = silent_steps(peer, common + peers_own_steps);
    if (own >= theirs + kFewestOwnSteps) {
      own_steps += own - theirs;
      resumes_at = digest.step + own - theirs;
      continue;
    }
    if (theirs >= own + kFewestOwnSteps) peers_own_steps += theirs - own;
    if (const StepDigest* peers = find_digest(peer, common + peers_own_steps))
      pairs.emplace_back(&digest, peers);
  }
  return pairs;
}

std::vector<std::vector<std::uint32_t>> common_steps(const Lineup& lineup) {
  std::vector<std::vector<std::uint32_t>> steps;
  std::vector<std::uint32_t> own(lineup.ranks.size());
  for (const auto& row : lineup.rows) {
    std::vector<std::uint32_t>& here = steps.emplace_back();
    for (std::size_t i = 0; i < row.size(); ++i) here.push_back(row[i]->step - own[i]);
    const bool one_line = std::ranges::count(row, row[0]->site(), &Operation::site) == std::ssize(row);
    const std::uint32_t fewest = std::ranges::min(here);
    for (std::size_t i = 0; i < row.size() && one_line && steps.size() > 1; ++i) {
      const bool leapt = std::min(here[i] - fewest, here[i] - steps.end()[-2][i]) >= kFewestOwnSteps;
      if (leapt) own[i] += std::exchange(here[i], fewest) - fewest;
    }
  }
  return steps;
}

}  // namespace doctor
