#include "repro/replay/comparison.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "analyzer/compatibility.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

// Setting up, and DDP's first buckets, make a resumed run's first steps unlike the same steps of an unbroken
// one.
constexpr std::uint32_t kStepsToSettle = 2;

// Lines are left out, as the script may have been edited.
bool issued_alike(const Operation& a, const Operation& b, std::size_t members) {
  const auto before = terms_of(a, members);
  const auto now = terms_of(b, members);
  const auto module_of = [](const Operation& op) { return op.label ? op.label->module : ""; };
  return a.kind == b.kind && a.count == b.count && a.dtype == b.dtype && module_of(a) == module_of(b) &&
         (!before || !now || before == now);
}

bool took_place(const Operation& op) {
  return op.position != kNoPosition && op.outcome != Outcome::raised;
}

// A look at such a rank may list an open operation ahead of the records of earlier ones.
bool was_moving(const Rank& rank) {
  return !rank.ended && rank.unchanged_for == Duration{};
}

// Threads may interleave differently each time, so only the order within one is known.
const Operation* next_on_its_thread(const Rank& rank, const Operation* last) {
  if (last == nullptr || last->id < rank.whole_from) return nullptr;
  const auto next =
      std::find_if(std::ranges::upper_bound(rank.history, last->id, {}, &Operation::id), rank.history.end(),
                   [&](const Operation& op) { return op.thread == last->thread && took_place(op); });
  if (next == rank.history.end() || (was_moving(rank) && next->outcome == Outcome::unknown)) return nullptr;
  return &*next;
}

}  // namespace

Comparison::Comparison(const Course& recorded) : recorded_(recorded), losses_(recorded.notes("loss")) {
  for (int index = 0; index < std::ssize(recorded.jobs); ++index) {
    for (const auto& [number, rank] : recorded.jobs[index].ranks) {
      RankPair& pair = pairs_[{index, number}] = {.recorded = rank};
      for (const Operation& op : rank->history) {
        if (op.position != kNoPosition) pair.operations[track_of(*rank, op)][op.position] = &op;
      }
    }
  }
}

Comparison::Track Comparison::track_of(const Rank& rank, const Operation& op) {
  const Channel channel = channel_of(op);
  return {std::ranges::find(rank.groups, op.group, &Group::key) - rank.groups.begin(), channel.lane,
          channel.peer, channel.tag};
}

const Operation* Comparison::counterpart(RankPair& pair, const Course& replay, const Rank& rank,
                                         const Operation& op) const {
  const Track track = track_of(rank, op);
  const auto& recorded = pair.operations[track];
  if (replay.first_step != recorded_.first_step && !pair.shifts.contains(track)) {
    const Operation* before =
        op.position > 0 ? find_operation(rank, channel_of(op), op.position - 1) : nullptr;
    if (op.step < kStepsToSettle || before == nullptr || before->step == op.step) return nullptr;
    const auto first_of_step = std::ranges::find_if(recorded, [&](const auto& entry) {
      return entry.second->step + recorded_.first_step == op.step + replay.first_step;
    });
    if (first_of_step == recorded.end() || !recorded.contains(first_of_step->first - 1)) return nullptr;
    pair.shifts[track] = first_of_step->first - op.position;
  }
  const auto shift = pair.shifts.find(track);
  const auto found = recorded.find(op.position + (shift != pair.shifts.end() ? shift->second : 0));
  return found != recorded.end() ? found->second : nullptr;
}

void Comparison::compare_operations(RankPair& pair, const Course& replay, int job, const Rank& rank) {
  if (rank.history.empty()) return;
  if (std::exchange(pair.observed, rank.observed) != rank.observed)
    pair.whole_to = std::exchange(pair.newest_id, rank.history.back().id);
  const auto fresh = std::ranges::upper_bound(rank.history, pair.last_id, {}, &Operation::id);
  const bool order_is_known = replay.first_step == recorded_.first_step && rank.lost_records == 0;
  if (fresh == rank.history.begin()) pair.last_paired.clear();
  for (const Operation& op : std::ranges::subrange(fresh, rank.history.end())) {
    if (was_moving(rank) && op.id > pair.whole_to) break;
    pair.last_id = op.id;
    if (!took_place(op)) continue;
    const Operation* paired = counterpart(pair, replay, rank, op);
    const Operation* last = std::exchange(pair.last_paired[op.thread], paired);
    const Operation* due = order_is_known ? next_on_its_thread(*pair.recorded, last) : nullptr;
    const Operation* before = due != nullptr ? due : paired;
    if (before == nullptr) continue;
    const std::uint64_t step = op.step + replay.first_step;
    const std::uint64_t step_before = before->step + recorded_.first_step;
    const Group* group = replay.jobs[job].group(op.group);
    if (before == paired && step == step_before &&
        issued_alike(*before, op, group != nullptr ? group->members->size() : 0)) {
      ++agreed_.operations;
      continue;
    }
    const auto in_step = [&](std::uint64_t of) {
      return step == step_before ? "" : fmt::format(" in step {}", of);
    };
    part({job, std::min(step, step_before), false,
          fmt::format("rank {} issued {}{} where the recorded run has {}{}", rank.number(),
                      describe(replay.jobs[job], op), in_step(step), describe(recorded_.jobs[job], *before),
                      in_step(step_before))});
  }
}

// Names are not unique, so parameters are paired in their optimizers' order.
void Comparison::compare_fingerprints(RankPair& pair, int job, const Rank& rank) {
  auto recorded = pair.recorded->parameters.begin();
  for (const auto& [id, parameter] : rank.parameters) {
    if (recorded == pair.recorded->parameters.end()) return;
    const Parameter& before = (recorded++)->second;
    if (before.name != parameter.name || before.elements != parameter.elements) continue;
    for (const ParameterSample& sample : parameter.samples) {
      if (sample.update <= pair.last_updates[id]) continue;
      pair.last_updates[id] = sample.update;
      const auto same = std::ranges::find(before.samples, sample.update, &ParameterSample::update);
      if (same == before.samples.end() || (same->flags & sample.flags & sample_flag::kHasValues) == 0)
        continue;
      if (same->fingerprint.hash == sample.fingerprint.hash) {
        ++agreed_.fingerprints;
      } else {
        part({job, sample.step + recorded_.first_step, true,
              fmt::format("rank {} has other values in {}", rank.number(),
                          parameter.name.empty() ? "a parameter" : parameter.name)});
      }
    }
  }
}

void Comparison::compare_losses(const Course& replay) {
  if (losses_.empty()) return;
  for (const auto& [step, loss] : replay.notes("loss")) {
    const auto before = losses_.extract(step);
    if (before.empty()) continue;
    if (before.mapped() == loss) {
      ++agreed_.losses;
    } else {
      part({0, std::strtoull(step.c_str(), nullptr, 10), true,
            fmt::format("the loss is {} and was {}", loss, before.mapped())});
    }
  }
}

void Comparison::part(Parting parting) {
  if (!parting_ || std::pair(parting.job, parting.step) < std::pair(parting_->job, parting_->step))
    parting_ = std::move(parting);
}

void Comparison::catch_up(const Course& replay) {
  for (int index = 0; index < std::ssize(replay.jobs); ++index) {
    for (const auto& [number, rank] : replay.jobs[index].ranks) {
      const auto pair = pairs_.find({index, number});
      if (pair == pairs_.end()) continue;
      if (replay.first_step == recorded_.first_step) compare_fingerprints(pair->second, index, *rank);
      compare_operations(pair->second, replay, index, *rank);
    }
  }
  compare_losses(replay);
}

}  // namespace doctor
