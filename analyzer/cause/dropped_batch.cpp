#include "analyzer/cause/dropped_batch.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analyzer/cause/advice.hpp"
#include "analyzer/cause/own_steps.hpp"
#include "analyzer/cause/short_epoch.hpp"
#include "analyzer/diagnose/situation.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

// A peer that ran more backwards for the same batch has split it, and nobody dropped one.
bool has_surplus(const StepDigest& own, const StepDigest& theirs, Phase phase) {
  const auto surplus = [&](const StepDigest& digest) {
    return std::int64_t{digest.begun[phase]} - digest.begun[Phase::backward];
  };
  return surplus(own) > surplus(theirs) && (surplus(own) > 0 || own.begun[phase] > theirs.begun[phase]);
}

// In a step that is not over, a backward may be yet to come, unless the rank has gone on to another forward
// or to its loader's end. That takes the loader's batches out of the count.
bool has_left_a_forward_behind(const Rank& rank, const StepDigest& own, const StepDigest& theirs) {
  using enum Phase;
  const bool is_in_one = own.step == rank.steps && rank.label && rank.label->phase == "forward";
  if (own.begun[forward] <= own.begun[backward] + (is_in_one ? 1 : 0)) return false;
  // They are all for one batch, which it may yet train on.
  if (own.begun[data] == 1 && own.begun[backward] == 0 && !own.a_loader_ended) return false;
  return own.begun[forward] > std::max(theirs.begun[forward], 1U) ||
         (own.begun[data] < own.begun[forward] && own.begun[data] < theirs.begun[data]);
}

// A model that no wrapper holds marks no forwards, but one more of them shows in the size of the graph.
bool built_one_graph_more(const StepDigest& own, const StepDigest& theirs) {
  if (own.begun[Phase::forward] != 0 || theirs.graph_nodes == 0 || own.graph_nodes <= theirs.graph_nodes)
    return false;
  const double graphs = static_cast<double>(own.graph_nodes - theirs.graph_nodes) *
                        theirs.begun[Phase::backward] / static_cast<double>(theirs.graph_nodes);
  // The extra nodes come to one forward's graph, or less if the batch was dropped before its loss.
  return graphs > 0.5 && graphs < 1.2;
}

struct Tally {
  std::size_t dropped = 0;
  const StepDigest* first = nullptr;
  const StepDigest* peers = nullptr;  // of the same step
  bool ran_forward = false;
};

// The steps in which `rank` dropped a batch and `peer` did not, if otherwise the two are alike.
Tally tally(const Rank& rank, const Rank& peer) {
  Tally marked;
  Tally by_graph;
  std::size_t compared = 0;
  std::size_t graphs_differ = 0;
  for (const auto& [digest, theirs] : pair_steps(rank, peer)) {
    const StepDigest& own = *digest;
    const auto count = [&, peers = theirs](Tally& into, bool ran_forward) {
      if (into.dropped++ == 0) into = {1, &own, peers, ran_forward};
    };
    ++compared;
    const bool over = own.step < rank.steps && theirs->step < peer.steps;
    const bool forward =
        has_surplus(own, *theirs, Phase::forward) && (over || has_left_a_forward_behind(rank, own, *theirs));
    const bool batch = over && has_surplus(own, *theirs, Phase::data) &&
                       own.begun[Phase::inference] == theirs->begun[Phase::inference];
    if (forward || batch) count(marked, forward);
    if (over && built_one_graph_more(own, *theirs)) {
      count(by_graph, true);
    } else if (over && own.step > 0 && own.graph_nodes != theirs->graph_nodes &&
               !built_one_graph_more(*theirs, own)) {
      ++graphs_differ;
    }
  }
  const Tally found = marked.dropped == 0 && graphs_differ == 0 ? by_graph : marked;
  return 2 * found.dropped <= std::max<std::size_t>(compared, 2) ? found : Tally{};
}

std::string describe_step(const StepDigest& digest, bool with_graph) {
  std::vector<std::string> parts;
  const auto add = [&](std::uint64_t count, std::string_view one, std::string_view several) {
    if (count != 0) parts.push_back(fmt::format("{} {}", count, count == 1 ? one : several));
  };
  add(digest.begun[Phase::data], "batch", "batches");
  add(digest.begun[Phase::forward], "forward", "forwards");
  if (with_graph) add(digest.graph_nodes, "autograd node", "autograd nodes");
  add(digest.begun[Phase::backward], "backward", "backwards");
  return fmt::format("{}", fmt::join(parts, ", "));
}

Diff diff_of(const Rank& rank, const Rank& peer, const Tally& drops) {
  const StepDigest& origin = *drops.first;
  Diff diff{.rank = rank.number(), .peer = peer.number()};
  const bool with_graph = origin.begun[Phase::forward] == 0;
  for (std::uint64_t step = origin.step - std::min<std::uint64_t>(origin.step, 1); step <= origin.step + 1;
       ++step) {
    const StepDigest* own = find_digest(rank, step);
    const StepDigest* theirs = find_digest(peer, step + drops.peers->step - origin.step);
    if (own != nullptr && theirs != nullptr && (step <= origin.step || step < rank.steps))
      diff.rows.push_back({fmt::format("step {}", step), describe_step(*own, with_graph),
                           describe_step(*theirs, with_graph)});
  }
  return diff;
}

std::optional<Drop> first_short_epoch(const std::vector<const Rank*>& ahead, const Rank& peer) {
  std::optional<Drop> first;
  for (const Rank* rank : ahead) {
    std::optional<Drop> drop = find_short_epoch(*rank, peer);
    if (!drop) return std::nullopt;
    if (!first || drop->digest->step < first->digest->step) first = std::move(drop);
  }
  return first;
}

std::string describe_drop(const Drop& drop) {
  const int rank = drop.rank->number();
  const std::uint64_t step = drop.digest->step;
  if (drop.lost == Drop::Lost::rest_of_epoch) {
    return fmt::format("Rank {} left its epoch at step {}, with batches to spare, and began the next.", rank,
                       step);
  }
  return fmt::format("Rank {} skipped a batch at step {}: it {}, and no backward followed.", rank, step,
                     drop.lost == Drop::Lost::forward ? "ran the forward" : "took the batch");
}

}  // namespace

std::optional<Drop> find_dropped_batch(const std::vector<const Rank*>& ahead,
                                       const std::vector<const Rank*>& others) {
  if (ahead.empty() || others.empty()) return std::nullopt;
  if (auto drop = first_short_epoch(ahead, *others[0])) return drop;
  for (const Rank* other : others) {
    if (tally(*ahead[0], *other).dropped <= tally(*other, *ahead[0]).dropped) return std::nullopt;
  }
  std::optional<Drop> drop;
  for (const Rank* rank : ahead) {
    const Tally own = tally(*rank, *others[0]);
    if (own.dropped <= tally(*others[0], *rank).dropped) return std::nullopt;
    if (!drop || own.first->step < drop->digest->step)
      drop = {rank, own.first, own.ran_forward ? Drop::Lost::forward : Drop::Lost::batch,
              diff_of(*rank, *others[0], own)};
  }
  return drop;
}

void explain_drop(const Drop& drop, Finding& finding) {
  const std::uint64_t step = drop.digest->step;
  const bool left_epoch = drop.lost == Drop::Lost::rest_of_epoch;
  finding.step = step;
  finding.diff = drop.diff;
  finding.label = Label{drop.lost == Drop::Lost::forward ? "forward" : "data"};
  if (const auto line = location_of(drop.digest->forward)) finding.location = line;
  finding.headline = divergence_at(step, finding.culprit_ranks);
  finding.summary = describe_drop(drop);
  if (finding.blocked_step > step) {
    finding.summary +=
        fmt::format(" From there on it was {}ahead of the others, until the job blocked at step {}.",
                    left_epoch ? "" : "a batch ", *finding.blocked_step);
  }
  advise(left_epoch ? Pattern::left_loop_early : Pattern::dropped_batch, drop.rank->traits, finding);
}

}  // namespace doctor
