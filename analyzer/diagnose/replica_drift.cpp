// Copies of a parameter that should be equal are not.
//
// DDP and DTensor declare which ranks hold copies, and a difference among those is proven. Other ranks are
// only suspected of holding copies, because theirs began with the same random values. So did pipeline
// stages and experts that were seeded alike, and the traffic between the ranks tells those apart.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <unordered_map>

#include "analyzer/cause/dropped_batch.hpp"
#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/frames.hpp"
#include "analyzer/hash.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

// A job that averages its copies now and then has usually done so by this step.
constexpr std::uint32_t kSuspectFrom = 32;
// More than a few metrics.
constexpr std::uint64_t kBulkElements = 16;

struct Copy {
  const Rank* rank;
  const Parameter* parameter;
};

struct Replicas {
  bool declared = false;
  std::vector<Copy> copies;

  [[nodiscard]] const Parameter& parameter() const { return *copies[0].parameter; }
  [[nodiscard]] std::vector<int> ranks() const {
    std::vector<int> numbers;
    for (const Copy& copy : copies) numbers.push_back(copy.rank->number());
    return numbers;
  }
};

// In the order of the parameters.
std::vector<Replicas> find_replicas(const Job& job) {
  std::vector<Replicas> sets;
  std::unordered_map<std::uint64_t, std::size_t> indices;
  const auto add = [&](std::uint64_t key, bool declared, Copy copy) {
    const auto [index, is_new] = indices.try_emplace(key, sets.size());
    if (is_new) sets.push_back({declared});
    sets[index->second].copies.push_back(copy);
  };
  for (const Rank* rank : job.ranks | std::views::values) {
    std::unordered_map<std::uint64_t, int> namesakes;
    for (const Parameter& parameter : rank->parameters | std::views::values) {
      std::uint64_t key = hash_of(parameter.optimizer, parameter.name, parameter.elements, parameter.shard);
      key = hash_of(key, namesakes[key]++);
      if (parameter.samples.empty() || !parameter.samples[0].has(sample_flag::kHasValues)) continue;
      const ParameterSample& sample = parameter.samples[0];
      if (parameter.replicas->size() > 1)
        add(hash_of(key, parameter.replicas->front()), true, {rank, &parameter});
      if ((parameter.declared_by.empty() || parameter.declared_by == "mesh") &&
          !sample.has(sample_flag::kBeganUniform))
        add(hash_of(key, sample.fingerprint.first_hash, 0), false, {rank, &parameter});
    }
  }
  std::erase_if(sets, [](const Replicas& set) {
    return set.copies.size() <=
           (set.declared ? 1 : std::max<std::size_t>(set.parameter().replicas->size(), 1));
  });
  return sets;
}

// Under DDP the copies get the very same gradient. Elsewhere each may compute its own, and round otherwise.
bool differ(const Fingerprint& a, const Fingerprint& b, bool exactly) {
  if (a.hash == b.hash) return false;
  if (exactly || a.first_hash != b.first_hash) return true;
  double apart = 0;
  double moved = 0;
  for (std::size_t i = 0; i < a.moved.size(); ++i) {
    apart += std::abs(a.moved[i] - b.moved[i]);
    moved += std::max(std::abs(a.moved[i]), std::abs(b.moved[i]));
  }
  constexpr double kRoundingShare = 0.05;  // of how far the copies have moved
  return apart > moved * kRoundingShare;
}

struct Drift {
  const Replicas* set = nullptr;
  const ParameterSample* agreed = nullptr;    // the last time that they did
  const ParameterSample* differed = nullptr;  // the first time since
  const ParameterSample* latest = nullptr;
  std::vector<std::uint64_t> hashes;  // when they first differed

  [[nodiscard]] std::uint32_t step() const { return (agreed != nullptr ? agreed : differed)->step; }
};

Drift compare(const Replicas& set) {
  Drift drift{&set};
  const bool exactly = set.parameter().declared_by == "ddp";
  std::vector<std::uint64_t> hashes;
  for (const ParameterSample& sample : set.parameter().samples) {
    bool differs = false;
    hashes.clear();
    for (const Copy& copy : set.copies) {
      const auto theirs = std::ranges::find(copy.parameter->samples, sample.update, &ParameterSample::update);
      if (theirs == copy.parameter->samples.end()) break;
      differs = differs || differ(sample.fingerprint, theirs->fingerprint, exactly);
      hashes.push_back(theirs->fingerprint.hash);
    }
    if (hashes.size() < set.copies.size()) continue;
    // Copies that have parted may come close again by chance.
    const bool equal = std::ranges::count(hashes, hashes[0]) == std::ssize(hashes);
    if (equal || (!differs && drift.differed == nullptr)) drift = {.set = &set, .agreed = &sample};
    if (differs && drift.differed == nullptr) drift = {&set, drift.agreed, &sample, nullptr, hashes};
    drift.latest = &sample;
  }
  return drift;
}

// What one copy's rank has exchanged with another's since training began.
struct Traffic {
  bool activations = false;
  bool bulk = false;
  std::set<std::uint64_t> merged_sizes;  // outside forward and backward, where parameters may be averaged
  std::uint64_t most_merged_in_a_step = 0;
};

Traffic traffic_of(const Replicas& set) {
  Traffic traffic;
  std::map<std::uint32_t, std::uint64_t> merged;
  std::map<GroupKey, bool> is_shared;
  const Rank& rank = *set.copies[0].rank;
  for (const Group& group : rank.groups) {
    is_shared[group.key] = std::ranges::any_of(set.copies | std::views::drop(1), [&](const Copy& copy) {
      return rank_in_group(group, copy.rank->number()).has_value();
    });
  }
  for (const Operation& op : rank.history) {
    const bool is_real = op.dtype >= Dtype::float32 && op.dtype <= Dtype::bfloat16;
    if (op.step == 0 || !is_real || !is_shared[op.group]) continue;
    traffic.activations = traffic.activations || is_point_to_point(op.kind) || op.kind == OpKind::all_to_all;
    if (op.step < rank.steps) traffic.bulk = traffic.bulk || op.count > kBulkElements;
    if (op.label && op.label->phase != "optimizer") continue;
    traffic.merged_sizes.insert(op.count);
    traffic.most_merged_in_a_step = std::max(traffic.most_merged_in_a_step, merged[op.step] += op.count);
  }
  return traffic;
}

// Drops the drifts that may be by design.
void keep_unexplained(const std::vector<Drift>& in_step, std::vector<Drift>& drifts) {
  std::map<std::vector<int>, Traffic> traffic;
  std::map<std::vector<int>, std::uint64_t> elements;
  std::set<std::vector<int>> learn_together;
  for (const Drift& drift : drifts) {
    const auto [known, is_new] = traffic.try_emplace(drift.set->ranks());
    if (is_new) known->second = traffic_of(*drift.set);
    elements[known->first] += drift.set->parameter().elements;
  }
  for (const Drift& same : in_step) {
    if (same.latest->fingerprint.hash != same.latest->fingerprint.first_hash)
      learn_together.insert(same.set->ranks());
  }
  std::erase_if(drifts, [&](const Drift& drift) {
    const std::vector<int> ranks = drift.set->ranks();
    const Traffic& between = traffic[ranks];
    const std::uint64_t own = drift.set->parameter().elements;
    const bool averaged =
        between.merged_sizes.contains(own) ||
        (between.most_merged_in_a_step >= elements[ranks] && !learn_together.contains(ranks));
    if (drift.set->declared) return averaged;
    return averaged || between.activations || (between.bulk && !learn_together.contains(ranks));
  });
}

// The ranks whose copy is not the one that most have.
std::vector<int> minority_of(const Drift& drift) {
  std::map<std::uint64_t, std::size_t> votes;
  for (const std::uint64_t hash : drift.hashes) ++votes[hash];
  const auto most = *std::ranges::max_element(votes, {}, [](const auto& entry) { return entry.second; });
  std::vector<int> ranks;
  for (std::size_t i = 0; i < drift.hashes.size() && 2 * most.second > drift.hashes.size(); ++i) {
    if (drift.hashes[i] != most.first) ranks.push_back(drift.set->copies[i].rank->number());
  }
  return ranks;
}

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

std::string dates_of(const Drift& drift) {
  if (drift.agreed == nullptr) return fmt::format("differed at step {}", drift.differed->step);
  // Another optimizer's first step is counted only with its second: until then, it may be a part of the last.
  const std::uint32_t differed = std::max(drift.differed->step, drift.agreed->step + 1);
  return fmt::format("were equal at step {} and differed at step {}", drift.agreed->step, differed);
}

// Two models may each have a parameter of that name.
std::string name_parameter(const Copy& copy) {
  const Parameter& own = *copy.parameter;
  const bool is_ambiguous = std::ranges::any_of(
      copy.rank->parameters | std::views::values,
      [&](const Parameter& other) { return other.name == own.name && other.optimizer != own.optimizer; });
  const std::optional<Frame> built_at = location_of(own.stack);
  if (!is_ambiguous || !built_at) return own.name;
  return fmt::format("{} (in the optimizer built at {}:{})", own.name, short_path(built_at->file),
                     built_at->line);
}

void explain(const Drift& drift, Finding& finding) {
  const Rank& rank = *drift.set->copies[0].rank;
  const StepDigest* digest = find_digest(rank, drift.step());
  finding.location = digest != nullptr ? location_of(digest->forward) : std::nullopt;
  if (!drift.set->declared) {
    finding.summary +=
        " Nothing declares them to be copies, but they began with the same values, and no collective is seen "
        "to keep them equal.";
    finding.advice =
        "If these ranks are data-parallel replicas, reduce this gradient across them, with DDP, fully_shard "
        "or an all_reduce. If you average the parameters only now and then, this warning ends when you do.";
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
    finding.advice = "Run the last forward and backward of every step outside no_sync.";
  } else if (drift.set->parameter().declared_by == "ddp" && digest != nullptr &&
             digest->begun[Phase::backward] > 0 && digest->begun[Phase::forward] == 0) {
    finding.summary +=
        " That step's backward came without a forward through DDP, so its gradients were not reduced.";
    finding.advice =
        "Call the DistributedDataParallel wrapper itself, not its .module or the model that it was built "
        "from.";
  } else if (!explain_by_a_drop(drift, finding)) {
    finding.location.reset();
    finding.advice =
        "Look for what changes the gradients or the parameters on each rank by itself, such as a local clip, "
        "noise, learning rate or skipped step.";
  }
}

}  // namespace

std::vector<Finding> diagnose_replica_drift(const Situation& situation) {
  const Job& job = situation.job;
  const auto any_rank = [&](auto holds) {
    return std::ranges::any_of(job.ranks | std::views::values, holds);
  };
  // A rank that has joined stops stepping, and is brought up to date at the end.
  if (any_rank([](const Rank* rank) { return (rank->traits & trait::kJoin) != 0; })) return {};

  const std::vector<Replicas> sets = find_replicas(job);
  std::vector<Drift> drifts;
  std::vector<Drift> in_step;
  for (const Replicas& set : sets) {
    Drift drift = compare(set);
    if (drift.latest == nullptr) continue;
    const bool lasting = situation.run.over() || (drift.latest != drift.differed &&
                                                  (set.declared || drift.latest->update >= kSuspectFrom));
    if (drift.differed == nullptr || lasting)
      (drift.differed == nullptr ? in_step : drifts).push_back(std::move(drift));
  }
  if (!drifts.empty()) keep_unexplained(in_step, drifts);
  if (drifts.empty()) return {};

  const Drift& first = *std::ranges::min_element(drifts, {}, [](const Drift& drift) {
    return std::tuple(!drift.set->declared, drift.differed->step, drift.differed->update);
  });
  const std::vector<int> ranks = first.set->ranks();
  const bool no_sync = any_rank([](const Rank* rank) { return find_remark(*rank, "no_sync") != nullptr; });
  const bool hooked = any_rank([](const Rank* rank) { return find_remark(*rank, "comm_hook") != nullptr; });
  const bool proven = first.set->declared && !hooked && (!no_sync || situation.run.over());
  Finding finding{.kind = FindingKind::replica_drift,
                  .severity = proven ? Severity::error : Severity::warning,
                  .certainty = proven ? Certainty::proven : Certainty::suspected,
                  .effect = Effect::wrong_data,
                  .culprit_ranks = first.set->declared ? minority_of(first) : std::vector<int>{},
                  .step = first.step(),
                  .parameter = first.set->parameter().name,
                  .key = "drift"};
  finding.headline = fmt::format(
      "{} {} step {}.",
      finding.culprit_ranks.empty()
          ? "Copies of the model have drifted apart"
          : ranks_that(finding.culprit_ranks, "has drifted from the others", "have drifted from the others"),
      first.agreed != nullptr ? "after" : "by", first.step());
  finding.summary = fmt::format("The copies of {} on {} {}.", name_parameter(first.set->copies[0]),
                                name_ranks(ranks), dates_of(first));
  const auto more =
      std::ranges::count(drifts, ranks, [](const Drift& drift) { return drift.set->ranks(); }) - 1;
  if (more > 0)
    finding.summary += fmt::format(" So do those of {} more parameter{}.", more, more == 1 ? "" : "s");
  explain(first, finding);
  return {finding};
}

}  // namespace doctor
