// The optimizer steps, and its parameters neither get a gradient nor change.
//
// That is normal for some of them: frozen layers, an unused head, a discriminator that has yet to start.
// It is a fault when it holds for all that a job updates, or for a tensor that has left the model. An
// optimizer that has never had anything to do, beside others that have, is worth a warning.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analyzer/cause/advice.hpp"
#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

// In optimizer steps. A few may pass without a gradient while a buffer fills.
constexpr std::uint32_t kSuspectAfter = 3;
constexpr std::uint32_t kSureAfter = 15;
constexpr std::uint32_t kLateStartAfter = 1000;
// An optimizer with fewer values is a dummy, such as one that only drives a scheduler.
constexpr std::uint64_t kFewestElements = 16;

struct Idle {
  const Rank* rank = nullptr;
  const Parameter* parameter = nullptr;
  const ParameterSample* since = nullptr;
  std::uint32_t steps = 0;
};

bool is_orphan(const Parameter& parameter) {
  return parameter.orphan ||
         (!parameter.samples.empty() && parameter.samples.back().has(sample_flag::kOrphan));
}

// Its latest run of samples with no gradient and no change.
Idle idleness_of(const Rank& rank, const Parameter& parameter) {
  Idle idle{&rank, &parameter};
  for (const ParameterSample& sample : parameter.samples | std::views::reverse) {
    const ParameterSample& latest = parameter.samples.back();
    if (sample.has(sample_flag::kHasGradient) || sample.fingerprint.hash != latest.fingerprint.hash) break;
    idle.since = &sample;
    idle.steps = latest.update - sample.update;
  }
  return idle;
}

struct Census {
  std::vector<Idle> orphans;
  std::vector<Idle> idle;
  bool learns = false;
};

Census census_of(const Rank& rank) {
  Census census;
  for (const Parameter& parameter : rank.parameters | std::views::values) {
    const Idle idle = idleness_of(rank, parameter);
    if (idle.steps < kSuspectAfter) {
      census.learns = true;
    } else {
      (is_orphan(parameter) && !parameter.frozen ? census.orphans : census.idle).push_back(idle);
    }
  }
  return census;
}

void explain(const Idle& first, std::size_t count, Finding& finding) {
  const Parameter& parameter = *first.parameter;
  finding.summary = fmt::format("{} has had no gradient and has not changed since step {}.", parameter.name,
                                first.since->step);
  if (count > 1)
    finding.summary +=
        fmt::format(" Nor {} {} more of the optimizer's parameters.", count == 2 ? "has" : "have", count - 1);
  if (first.since != parameter.samples.data() && std::prev(first.since)->step + 1 < first.since->step) {
    finding.summary += fmt::format(" It may have begun sooner: the last sample before that is of step {}.",
                                   std::prev(first.since)->step);
  }
  if (is_orphan(parameter)) {
    finding.summary +=
        " The model no longer holds that tensor: it was replaced after the optimizer had taken it.";
    advise(Pattern::stale_optimizer, first.rank->traits, finding);
  } else if (parameter.frozen) {
    finding.advice =
        "Every parameter that the optimizer holds is frozen. Build it after adding adapters or unfreezing "
        "layers.";
  } else {
    finding.advice =
        "Check that backward runs before the optimizer's step, that zero_grad does not come between them, "
        "and that the optimizer holds the parameters of the model that computes the loss. A detach cuts the "
        "graph, and so does reentrant checkpointing behind frozen embeddings: pass use_reentrant=False.";
    if ((first.rank->traits & trait::kDeepSpeed) != 0)
      finding.advice.insert(0, "Under DeepSpeed, call the engine's step, and not the optimizer's. ");
  }
}

// The parameters of the rank's first optimizer that has had no gradient in its whole life.
std::vector<Idle> never_served(const Rank& rank, std::uint32_t fewest_steps) {
  std::map<std::uint64_t, std::vector<Idle>> by_optimizer;
  for (const Parameter& parameter : rank.parameters | std::views::values)
    by_optimizer[parameter.optimizer].push_back(idleness_of(rank, parameter));
  for (const std::vector<Idle>& held : by_optimizer | std::views::values) {
    std::uint64_t elements = 0;
    for (const Idle& idle : held) elements += idle.parameter->frozen ? 0 : idle.parameter->elements;
    const auto from_the_start = [&](const Idle& idle) {
      if (idle.steps < kSuspectAfter || idle.since != idle.parameter->samples.data()) return false;
      // A long job's trace has lost its first samples.
      const ParameterSample& latest = idle.parameter->samples.back();
      const bool unmoved =
          latest.has(sample_flag::kHasValues) && latest.fingerprint.hash == latest.fingerprint.first_hash;
      return latest.update > fewest_steps && (idle.since->update == 1 || unmoved);
    };
    if (elements >= kFewestElements && std::ranges::all_of(held, from_the_start)) return held;
  }
  return {};
}

std::vector<Finding> diagnose_idle_optimizer(const Situation& situation) {
  std::vector<int> ranks;
  std::vector<Idle> shown;
  for (const auto& [number, rank] : situation.job.ranks) {
    std::vector<Idle> held = never_served(*rank, situation.run.over() ? kSureAfter : kLateStartAfter);
    if (held.empty()) continue;
    ranks.push_back(number);
    if (shown.empty()) shown = std::move(held);
  }
  if (shown.empty()) return {};
  const Idle& first = shown[0];
  Finding finding{.kind = FindingKind::no_learning,
                  .severity = Severity::warning,
                  .effect = Effect::wrong_data,
                  .step = first.since->step,
                  .location = location_of(first.parameter->stack),
                  .parameter = first.parameter->name,
                  .key = "idle optimizer"};
  finding.headline =
      fmt::format("One of the optimizers on {} steps, but has never had a gradient.", name_ranks(ranks));
  explain(first, shown.size(), finding);
  finding.advice =
      "Unless its model is meant to start later, check that this optimizer holds the model that computes "
      "the loss, and that no detach or no_grad comes between them.";
  return {finding};
}

}  // namespace

std::vector<Finding> diagnose_no_learning(const Situation& situation) {
  std::map<int, Census> censuses;
  for (const auto& [number, rank] : situation.job.ranks) censuses[number] = census_of(*rank);
  const bool anyone_learns = std::ranges::any_of(censuses | std::views::values, &Census::learns);

  std::vector<int> ranks;
  const std::vector<Idle>* shown = nullptr;
  for (const auto& [number, census] : censuses) {
    // A pipeline stage may be frozen whole.
    const bool all_idle =
        !census.learns && !census.idle.empty() && !(anyone_learns && census.idle[0].parameter->frozen);
    if (census.orphans.empty() && !all_idle) continue;
    ranks.push_back(number);
    if (shown == nullptr) shown = census.orphans.empty() ? &census.idle : &census.orphans;
  }
  if (shown == nullptr) return diagnose_idle_optimizer(situation);
  // It dates from when the last of them stopped.
  const Idle& first =
      *std::ranges::max_element(*shown, {}, [](const Idle& idle) { return idle.since->step; });
  const bool sure = first.steps >= kSureAfter || is_orphan(*first.parameter) || situation.run.over();
  if (!sure && first.since->update > 1) return {};

  Finding finding{.kind = FindingKind::no_learning,
                  .severity = sure ? Severity::error : Severity::warning,
                  .certainty = is_orphan(*first.parameter) ? Certainty::proven : Certainty::suspected,
                  .effect = Effect::wrong_data,
                  .step = first.since->step,
                  .location = location_of(first.parameter->stack),
                  .parameter = first.parameter->name,
                  .key = "no learning"};
  const bool everywhere = !anyone_learns || std::ssize(ranks) == situation.job.size;
  // A rank that is merely behind has too few samples to tell.
  const bool others_tell =
      std::ranges::all_of(situation.job.ranks | std::views::values,
                          [&](const Rank* rank) { return rank->steps >= first.rank->steps; });
  if (!everywhere && !others_tell) return {};
  if (!everywhere) finding.culprit_ranks = ranks;
  finding.headline = fmt::format(
      "The optimizer steps{}, but {} no gradient, from step {}.",
      everywhere ? "" : " on " + name_ranks(ranks),
      censuses[ranks[0]].learns ? "some of its parameters get" : "its parameters get", first.since->step);
  explain(first, shown->size(), finding);
  return {finding};
}

}  // namespace doctor
