#include "analyzer/cause/short_epoch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analyzer/cause/own_steps.hpp"

namespace doctor {
namespace {

// Of the steps that the two ranks have in common, those that began an epoch.
using Starts = std::vector<std::ptrdiff_t>;

std::set<std::ptrdiff_t> epoch_lengths(const Starts& own, const Starts& theirs, Starts::const_iterator odd) {
  std::set<std::ptrdiff_t> lengths;
  for (auto start = own.begin() + 1; start != own.end(); ++start) {
    if (start != odd) lengths.insert(*start - start[-1]);
  }
  for (std::size_t i = 1; i < theirs.size(); ++i) lengths.insert(theirs[i] - theirs[i - 1]);
  return lengths;
}

}  // namespace

std::optional<Drop> find_short_epoch(const Rank& rank, const Rank& peer) {
  const auto pairs = pair_steps(rank, peer);
  if (pairs.size() < 2 || pairs.back().first->step != rank.steps) return std::nullopt;
  // A framework that fetches one batch ahead finds each end a step early.
  const std::ptrdiff_t early = pairs.back().first->data_ran_out ? 0 : 1;
  const auto& [last, peers_last] = pairs.end()[-1 - early];
  if (!last->data_ran_out || peers_last->data_ran_out) return std::nullopt;

  Starts own = pairs[0].first->step == 0 ? Starts{0} : Starts{};
  Starts theirs = own;
  for (std::ptrdiff_t i = 1; i + early < std::ssize(pairs); ++i) {
    if (pairs[i].first->data_ran_out) own.push_back(i + early);
    if (pairs[i].second->data_ran_out) theirs.push_back(i + early);
  }
  const auto [odd, due] = std::ranges::mismatch(own, theirs);
  if (odd == own.begin() || odd == own.end() || due == theirs.end() || own.size() > theirs.size())
    return std::nullopt;
  const std::set<std::ptrdiff_t> lengths = epoch_lengths(own, theirs, odd);
  const std::ptrdiff_t left_at = *odd - *lengths.begin();
  if (lengths.size() > 1 || left_at <= odd[-1] || left_at >= *due) return std::nullopt;

  const auto step = [&](std::ptrdiff_t index) { return fmt::format("step {}", pairs[index].first->step); };
  const char* ends = "its loader has ended";
  const char* goes_on = "in mid-epoch";
  return Drop{.rank = &rank,
              .digest = pairs[left_at].first,
              .lost = Drop::Lost::rest_of_epoch,
              .diff = {.rank = rank.number(),
                       .peer = peer.number(),
                       .rows = {{step(odd[-1]), "begins an epoch", "begins an epoch"},
                                {step(*due), goes_on, ends},
                                {step(*odd), ends, goes_on}}}};
}

}  // namespace doctor
