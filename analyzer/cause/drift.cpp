#include "analyzer/cause/drift.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/cause/dropped_batch.hpp"
#include "analyzer/diagnose/situation.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

// Under accumulation, a rank that drops a batch can stay in line and step on other gradients.
bool explain_by_a_drop(const Drift& drift, Finding& finding) {
  const std::vector<Copy>& copies = drift.set->copies;
  for (std::size_t i = 0; i < copies.size(); ++i) {
    const int number = copies[i].rank->number();
    if (copies.size() > 2 && finding.culprit_ranks != std::vector{number}) continue;
    const auto drop = find_dropped_batch({copies[i].rank}, {copies[i == 0 ? 1 : 0].rank});
    if (!drop || drop->digest->step < drift.step() || drop->digest->step >= drift.differed->step) continue;
    const std::string of_drift = finding.summary;
    finding.culprit_ranks = {number};
    explain_drop(*drop, finding);
    finding.summary += ' ' + of_drift;
    return true;
  }
  return false;
}

// DDP reduces in backward, so ranks that step at different times stay in line.
bool explain_by_uneven_steps(const Drift& drift, Finding& finding) {
  const std::vector<Copy>& copies = drift.set->copies;
  const auto is_named = [&](const Copy& copy) {
    return std::ranges::count(finding.culprit_ranks, copy.rank->number()) != 0;
  };
  const auto named = std::ranges::find_if(copies, is_named);
  const Rank& own = *(named != copies.end() ? named : copies.end() - 1)->rank;
  const Rank& peer = *std::ranges::find_if_not(copies, is_named)->rank;
  if (drift.set->parameter().declared_by != "ddp") return false;
  for (const StepDigest& digest : own.digests) {
    if (digest.step < drift.step() || digest.step >= drift.differed->step) continue;
    const StepDigest* theirs = find_digest(peer, digest.step);
    const std::uint32_t backwards = digest.begun[Phase::backward];
    if (theirs == nullptr || theirs->begun[Phase::backward] == backwards) continue;
    // With as many operations, the difference was under no_sync, and each step had one reduction.
    const auto issued = [&](const Rank& rank) {
      return std::ranges::count(rank.history, digest.step, &Operation::step);
    };
    if (issued(own) == issued(peer)) continue;
    finding.location = location_of(digest.forward);
    finding.summary += fmt::format(" In step {}, rank {} stepped after {} backward{}, and rank {} after {}.",
                                   digest.step, own.number(), backwards, backwards == 1 ? "" : "s",
                                   peer.number(), theirs->begun[Phase::backward]);
    finding.advice =
        "Call the optimizer's step on every rank or on none. If it depends on the loss or on a count of "
        "tokens, all_reduce that value first.";
    return true;
  }
  return false;
}

}  // namespace

std::vector<int> stepped_alone(const Drift& drift) {
  constexpr std::uint32_t kRemarkedAfter = 2;  // steps
  const auto is_of_then = [&](const Remark& remark) {
    return remark.topic == "own_steps" && remark.step >= drift.step() &&
           remark.step <= drift.differed->step + kRemarkedAfter;
  };
  std::vector<int> ranks;
  for (const Copy& copy : drift.set->copies) {
    if (std::ranges::any_of(copy.rank->remarks, is_of_then)) ranks.push_back(copy.rank->number());
  }
  std::ranges::sort(ranks);
  return ranks.size() < drift.set->copies.size() ? ranks : std::vector<int>{};
}

void explain_drift(const Drift& drift, Finding& finding) {
  const Rank& rank = *drift.set->copies[0].rank;
  const StepDigest* digest = find_digest(rank, drift.step());
  finding.location = digest != nullptr ? location_of(digest->forward) : std::nullopt;
  if (!drift.set->declared) {
    finding.summary +=
        " Nothing declares them to be copies, but they began with the same values, and no collective is seen "
        "to keep them equal.";
    finding.advice =
        "If these ranks are data-parallel replicas, reduce this gradient across them, with DDP, fully_shard "
        "or an all_reduce that takes the parameters in one order on every rank. If you average the "
        "parameters only now and then, this warning ends when you do.";
  } else if (const std::vector<int> alone = stepped_alone(drift); !alone.empty()) {
    finding.culprit_ranks = alone;
    finding.location.reset();
    finding.headline =
        fmt::format("{} after step {}.", ranks_that(alone, "may have drifted from the others"), drift.step());
    finding.summary = ranks_that(
        alone,
        "took steps without DDP that the others did not take, so the copies can no longer be compared.");
    finding.advice =
        "If the weights and the optimizer's state are put back after those steps, as a learning-rate finder "
        "does, all is well. Otherwise broadcast them.";
  } else if (drift.set->parameter().unknown_to_ddp) {
    finding.location.reset();
    finding.retry = Retry::futile;
    finding.summary +=
        " It was frozen, or not yet in the model, when DDP was built, so its gradient is never reduced.";
    finding.advice =
        "Wrap the model in DistributedDataParallel again after unfreezing or adding layers. Or leave them "
        "trainable from the start, with a learning rate of 0 until they are due.";
  } else if (drift.differed->update == 1 && drift.differed->step > 1) {
    finding.location.reset();
    finding.advice =
        "They already differed when this optimizer first stepped. Look for what loaded or changed them "
        "before that, on each rank by itself.";
  } else if (drift.differed->update == 1) {
    finding.advice =
        "They differed before the first step. Load or initialise the weights alike on every rank, or before "
        "wrapping the model.";
  } else if (const Remark* remark = find_remark(rank, "no_sync")) {
    finding.summary += fmt::format(
        " At step {} the optimizer stepped after forwards that were all under no_sync.", remark->step);
    finding.retry = Retry::futile;
    finding.advice = "Run the last forward and backward of every step outside no_sync.";
  } else if (drift.set->parameter().declared_by == "ddp" && digest != nullptr &&
             digest->begun[Phase::backward] > 0 && digest->begun[Phase::forward] == 0) {
    finding.summary +=
        " That step's backward came without a forward through DDP, so its gradients were not reduced.";
    finding.retry = Retry::futile;
    finding.advice =
        "Call the DistributedDataParallel wrapper itself, not its .module or the model that it was built "
        "from.";
  } else if (!explain_by_a_drop(drift, finding) && !explain_by_uneven_steps(drift, finding)) {
    finding.location.reset();
    finding.advice =
        "Look for what changes the gradients or the parameters on each rank by itself, such as a local clip, "
        "noise, learning rate or skipped step, or an optimizer's state that only some ranks have loaded.";
  }
}

}  // namespace doctor
