// Copies of a parameter that should be equal are not.
//
// A difference among declared copies is proven. Pipeline stages and experts that were seeded alike look like
// undeclared ones, and the traffic between the ranks tells those apart.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analyzer/cause/drift.hpp"
#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/frames.hpp"
#include "analyzer/replicas.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

// A job that averages its copies now and then has usually done so by this step.
constexpr std::uint32_t kSuspectFrom = 32;
// More than a few metrics.
constexpr std::uint64_t kBulkElements = 16;

// What one copy's rank has exchanged with another's since training began.
struct Traffic {
  std::set<GroupKey> activations;  // the groups that carry them
  bool bulk = false;
  // Outside forward and backward, where parameters may be averaged: the steps in which each size was.
  std::map<std::uint64_t, std::set<std::uint32_t>> merged_sizes;
  std::uint64_t most_merged_in_a_step = 0;

  [[nodiscard]] bool merges_at_each_step(std::uint64_t size) const {
    const auto found = merged_sizes.find(size);
    if (found == merged_sizes.end()) return false;
    const std::set<std::uint32_t>& steps = found->second;
    return steps.size() > 1 && *steps.rbegin() - *steps.begin() + 1 == steps.size();
  }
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
  std::set<std::pair<std::uint32_t, std::uint64_t>> summed_before_backward;  // the step and the size
  for (const Operation& op : rank.history) {
    const bool is_real = op.dtype >= Dtype::float32 && op.dtype <= Dtype::bfloat16;
    if (op.step == 0 || !is_real || !is_shared[op.group]) continue;
    if (is_point_to_point(op.kind) || op.kind == OpKind::all_to_all) traffic.activations.insert(op.group);
    // Tensor parallelism sums activations in forward, and their gradients in backward.
    if (op.kind == OpKind::all_reduce && op.count > kBulkElements) {
      if (!op.label || op.label->phase != "backward") {
        summed_before_backward.emplace(op.step, op.count);
      } else if (summed_before_backward.contains({op.step, op.count})) {
        traffic.activations.insert(op.group);
      }
    }
    if (op.step < rank.steps) traffic.bulk = traffic.bulk || op.count > kBulkElements;
    if (op.label && op.label->phase != "optimizer") continue;
    traffic.merged_sizes[op.count].insert(op.step);
    traffic.most_merged_in_a_step = std::max(traffic.most_merged_in_a_step, merged[op.step] += op.count);
  }
  return traffic;
}

// Activations that go only between equal copies, as within each tensor-parallel group, excuse no difference.
bool activations_cross(const Drift& drift, const Traffic& traffic) {
  const std::vector<Copy>& copies = drift.set->copies;
  for (const Group& group : copies[0].rank->groups) {
    if (!traffic.activations.contains(group.key)) continue;
    for (std::size_t i = 1; i < drift.hashes.size(); ++i) {
      if (drift.hashes[i] != drift.hashes[0] && rank_in_group(group, copies[i].rank->number())) return true;
    }
  }
  return false;
}

// Drops the drifts that may be by design.
void keep_unexplained(const std::vector<Drift>& in_step, std::vector<Drift>& drifts) {
  std::map<std::vector<int>, Traffic> traffic;
  std::map<std::vector<int>, std::uint64_t> elements;
  std::set<std::vector<int>> learn_together;
  std::set<std::vector<int>> never_parted;
  for (const Drift& drift : drifts) {
    const auto [known, is_new] = traffic.try_emplace(drift.set->ranks());
    if (is_new) known->second = traffic_of(*drift.set);
    elements[known->first] += drift.set->parameter().elements;
  }
  for (const Drift& same : in_step) {
    if (same.latest->fingerprint.hash == same.latest->fingerprint.first_hash) continue;
    learn_together.insert(same.set->ranks());
    if (!same.ever_differed) never_parted.insert(same.set->ranks());
  }
  std::erase_if(drifts, [&](const Drift& drift) {
    const std::vector<int> ranks = drift.set->ranks();
    const Traffic& between = traffic[ranks];
    const std::uint64_t own = drift.set->parameter().elements;
    const bool averaged =
        between.merged_sizes.contains(own) ||
        (between.most_merged_in_a_step >= elements[ranks] && !learn_together.contains(ranks));
    if (drift.set->declared) return averaged;
    // Then it is the gradients of other copies, of the same size, that are exchanged.
    const bool left_out = between.merges_at_each_step(own) && never_parted.contains(ranks);
    return (averaged && !left_out) || activations_cross(drift, between) ||
           (between.bulk && !learn_together.contains(ranks));
  });
}

// As after a search for a learning rate, or steps before DDP was built: the parameter starts again, from its
// old values or under DDP, and its copies stay equal.
bool was_undone(const Drift& drift, const std::vector<Drift>& in_step) {
  const Parameter& parameter = drift.set->parameter();
  if (drift.set->declared && find_remark(*drift.set->copies[0].rank, "own_steps") == nullptr) return false;
  return std::ranges::any_of(in_step, [&](const Drift& later) {
    const Parameter& again = later.set->parameter();
    if (again.elements != parameter.elements || again.samples[0].step <= drift.latest->step) return false;
    const Fingerprint& now = later.latest->fingerprint;
    const bool put_back =
        now.first_hash == drift.latest->fingerprint.first_hash && now.hash != now.first_hash;
    const bool wrapped =
        !drift.set->declared && built_by(again) == built_by(parameter) && again.name == parameter.name;
    return (put_back || wrapped) && later.set->ranks() == drift.set->ranks();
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
  std::ranges::sort(ranks);
  return ranks;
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
      [&](const Parameter& other) { return other.name == own.name && built_by(other) != built_by(own); });
  const std::optional<Frame> built_at = location_of(own.stack);
  if (!is_ambiguous || !built_at) return own.name;
  return fmt::format("{} (in the optimizer built at {}:{})", own.name, short_path(built_at->file),
                     built_at->line);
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
  // Most jobs have no parameter that begins after another's last sample, and so nothing to search.
  const auto latest_step = [](const Drift& drift) { return drift.latest->step; };
  std::erase_if(in_step, [ended = std::ranges::min(drifts | std::views::transform(latest_step))](
                             const Drift& same) { return same.set->parameter().samples[0].step <= ended; });
  const auto is_undone = [&](const Drift& drift) { return was_undone(drift, in_step); };
  const bool resolved = std::ranges::all_of(drifts, is_undone);
  // A proven finding is remembered until it is said to be resolved.
  std::erase_if(drifts,
                [&](const Drift& drift) { return resolved ? !drift.set->declared : is_undone(drift); });
  if (drifts.empty()) return {};

  const Drift& first = *std::ranges::min_element(drifts, {}, [](const Drift& drift) {
    return std::tuple(!drift.set->declared, drift.differed->step, drift.differed->update);
  });
  const std::vector<int> ranks = first.set->ranks();
  const bool no_sync = any_rank([](const Rank* rank) { return find_remark(*rank, "no_sync") != nullptr; });
  const bool hooked = any_rank([](const Rank* rank) { return find_remark(*rank, "comm_hook") != nullptr; });
  const bool proven =
      first.set->declared && !hooked && stepped_alone(first).empty() && (!no_sync || situation.run.over());
  Finding finding{.kind = FindingKind::replica_drift,
                  .severity = proven ? Severity::error : Severity::warning,
                  .certainty = proven ? Certainty::proven : Certainty::suspected,
                  .effect = Effect::wrong_data,
                  .resolved = resolved,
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
  // A parameter is sampled anew when its optimizer gets others.
  std::set<std::pair<std::uint64_t, std::string_view>> affected;
  for (const Drift& drift : drifts) {
    const Parameter& parameter = drift.set->parameter();
    if (drift.set->ranks() == ranks) affected.emplace(built_by(parameter), parameter.name);
  }
  const std::size_t more = affected.size() - 1;
  if (more > 0)
    finding.summary += fmt::format(" So do those of {} more parameter{}.", more, more == 1 ? "" : "s");
  explain_drift(first, finding);
  return {finding};
}

}  // namespace doctor
