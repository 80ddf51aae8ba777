#include "analyzer/replicas.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <unordered_map>

#include "analyzer/hash.hpp"

namespace doctor {
namespace {

// Where every rank that has an optimizer has built one.
std::set<std::uint64_t> common_origins(const Job& job) {
  std::optional<std::set<std::uint64_t>> common;
  for (const Rank* rank : job.ranks | std::views::values) {
    std::set<std::uint64_t> both;
    for (const Parameter& parameter : rank->parameters | std::views::values) {
      if (!common || common->contains(built_by(parameter))) both.insert(built_by(parameter));
    }
    if (!rank->parameters.empty()) common = std::move(both);
  }
  return common.value_or(std::set<std::uint64_t>{});
}

// Their own numbers will not do, as one rank may have another optimizer first, such as a probe's. Or it may
// have stepped with this one before DDP was built, from when it has a new number.
std::map<std::uint64_t, std::uint64_t> name_optimizers(const Rank& rank,
                                                       const std::set<std::uint64_t>& common) {
  std::set<std::uint64_t> under_ddp;
  for (const Parameter& parameter : rank.parameters | std::views::values) {
    if (parameter.declared_by == "ddp") under_ddp.insert(parameter.optimizer);
  }
  std::map<std::uint64_t, std::uint64_t> names;
  std::map<std::uint64_t, int> counts;
  for (const Parameter& parameter : rank.parameters | std::views::values) {
    if (names.contains(parameter.optimizer)) continue;
    const std::uint64_t origin = hash_of(common.contains(built_by(parameter)) ? built_by(parameter) : 0,
                                         under_ddp.contains(parameter.optimizer));
    names[parameter.optimizer] = hash_of(origin, counts[origin]++);
  }
  return names;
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

}  // namespace

std::vector<Replicas> find_replicas(const Job& job) {
  std::vector<Replicas> sets;
  std::unordered_map<std::uint64_t, std::size_t> indices;
  const auto add = [&](std::uint64_t key, bool declared, Copy copy) {
    const auto [index, is_new] = indices.try_emplace(key, sets.size());
    if (is_new) sets.push_back({declared});
    sets[index->second].copies.push_back(copy);
  };
  const std::set<std::uint64_t> common = common_origins(job);
  for (const Rank* rank : job.ranks | std::views::values) {
    const auto optimizers = name_optimizers(*rank, common);
    std::unordered_map<std::uint64_t, int> namesakes;
    for (const Parameter& parameter : rank->parameters | std::views::values) {
      std::uint64_t key =
          hash_of(optimizers.at(parameter.optimizer), parameter.name, parameter.elements, parameter.shard);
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
  // A drift is dated by the first copy's steps, and a rank that trained a probe has counted more.
  for (Replicas& set : sets) {
    const auto other_steps = [](const Copy& copy) {
      const ParameterSample& last = copy.parameter->samples.back();
      return std::int64_t{last.step} - last.update;
    };
    const auto earliest = std::ranges::min_element(set.copies, {}, other_steps);
    std::ranges::rotate(set.copies.begin(), earliest, earliest + 1);
  }
  return sets;
}

Drift compare(const Replicas& set) {
  Drift drift{&set};
  const bool exactly = set.parameter().declared_by == "ddp";
  std::vector<std::uint64_t> hashes;
  bool ever_differed = false;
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
    ever_differed = ever_differed || !equal;
  }
  drift.ever_differed = ever_differed;
  return drift;
}

}  // namespace doctor
