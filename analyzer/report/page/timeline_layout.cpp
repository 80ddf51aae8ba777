#include "analyzer/report/page/timeline_layout.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <span>

#include "analyzer/hash.hpp"

namespace doctor::page {
namespace {

using Place = Timeline::Place;
using Row = Timeline::Row;
using Operations = std::span<const Operation* const>;

constexpr int kRowEach = 8;  // a job of up to this many ranks has a row for each
constexpr std::size_t kMostRows = 12;
constexpr std::size_t kMostCulpritRows = 6;
constexpr std::size_t kCompared = 64;  // of each rank's latest operations, to find those that end alike
constexpr std::size_t kMostWide = 4;
constexpr std::size_t kWidth = 40;    // in narrow columns
constexpr std::size_t kWideSpan = 5;  // likewise

std::uint64_t ending_of(const Scene& scene, int number) {
  std::uint64_t hash = hash_of(static_cast<int>(scene.role_of(number)), scene.state_of(number));
  const Rank* rank = scene.job.rank(number);
  if (rank == nullptr) return hash;
  const auto add = [&](const Operation& op) {
    hash = hash_of(hash, likeness_of(scene.job, op), op.step, op.position, static_cast<int>(op.device));
  };
  for (const Operation& op : rank->history | std::views::reverse | std::views::take(kCompared)) add(op);
  if (const Wait* wait = scene.wait_of(number)) add(*wait->operation);
  if (const Operation* op = scene.role_of(number) == Role::culprit ? scene.parted_at(*rank) : nullptr)
    add(*op);
  return hash_of(hash, rank->steps);
}

void choose_rows(const Scene& scene, Timeline& timeline) {
  std::map<std::uint64_t, std::vector<int>> alike;
  for (int rank = 0; rank < scene.job.size; ++rank)
    alike[scene.job.size <= kRowEach ? rank : ending_of(scene, rank)].push_back(rank);
  std::vector<std::vector<int>> sets;
  for (std::vector<int>& ranks : alike | std::views::values) sets.push_back(std::move(ranks));
  std::ranges::sort(sets, {}, [&](const std::vector<int>& ranks) {
    return std::tuple(scene.role_of(ranks[0]), -std::ssize(ranks), ranks[0]);
  });
  for (std::vector<int>& ranks : sets) {
    const bool crowded = sets.size() > kMostRows && scene.role_of(ranks[0]) == Role::culprit;
    if (timeline.rows.size() < (crowded ? kMostCulpritRows : kMostRows)) {
      timeline.rows.push_back({std::move(ranks)});
    } else {
      timeline.left_out.insert(timeline.left_out.end(), ranks.begin(), ranks.end());
    }
  }
}

// Where the collectives of one step lie, by their own group and by any group like it.
class Anchors {
 public:
  explicit Anchors(const Job& job) : job_(job) {}

  void add(const Operation& op, std::int64_t index) {
    end_ = std::max(end_, index + 1);
    if (!is_collective(op.kind) || op.position == kNoPosition) return;
    for (const bool exact : {true, false}) indices_.emplace(key_of(op, exact), index);
  }

  // The index for the first of `operations`. With nothing in common, they end where the others do.
  [[nodiscard]] std::int64_t start_of(Operations operations) const {
    for (const bool exact : {true, false}) {
      for (std::int64_t i = std::ssize(operations); i-- > 0;) {
        if (!is_collective(operations[i]->kind)) continue;
        if (const auto found = indices_.find(key_of(*operations[i], exact)); found != indices_.end())
          return found->second - i;
      }
    }
    return indices_.empty() ? 0 : end_ - std::ssize(operations);
  }

 private:
  using Key = std::pair<std::uint64_t, std::uint64_t>;

  [[nodiscard]] Key key_of(const Operation& op, bool exact) const {
    return {exact ? op.group : likeness_of(job_.group(op.group)), op.position};
  }

  const Job& job_;
  std::map<Key, std::int64_t> indices_;
  std::int64_t end_ = 0;
};

void place_operations(const Scene& scene, std::vector<Row>& rows) {
  std::map<std::uint64_t, Anchors> anchors;
  std::vector<std::pair<Row*, std::vector<const Operation*>>> oldest_steps;
  for (Row& row : rows) {
    const Rank* rank = scene.job.rank(row.ranks[0]);
    std::vector<const Operation*> operations =
        rank != nullptr ? operations_of(*rank) : decltype(operations){};
    if (operations.empty()) continue;
    const auto whole = std::ranges::find_if(
        operations, [&](const Operation* op) { return op->step != operations[0]->step; });
    anchors.try_emplace(operations[0]->step, scene.job);
    Place place{operations[0]->step};
    for (const Operation* op : Operations(whole, operations.end())) {
      place = {op->step, op->step == place.step ? place.index + 1 : 0};
      row.cells[place] = op;
    }
    operations.erase(whole, operations.end());
    oldest_steps.emplace_back(&row, std::move(operations));
  }
  for (const Row& row : rows) {
    for (const auto& [place, op] : row.cells) {
      if (const auto found = anchors.find(place.step); found != anchors.end())
        found->second.add(*op, place.index);
    }
  }
  for (const auto& [row, operations] : oldest_steps) {
    Anchors& of_step = anchors.at(operations[0]->step);
    for (std::int64_t index = of_step.start_of(operations); const Operation* op : operations) {
      row->cells[{op->step, index}] = op;
      of_step.add(*op, index++);
    }
  }
}

void mark_divergence(const Scene& scene, Row& row) {
  const Rank* rank = scene.job.rank(row.ranks[0]);
  if (rank == nullptr || row.cells.empty()) return;
  row.divergence = scene.divergence_of(*rank);
  if (!row.divergence.at_end) return;
  const Place last = row.cells.rbegin()->first;
  row.stop = rank->steps > last.step ? Place{rank->steps} : Place{last.step, last.index + 1};
}

// The places that a reader should see, the most telling first.
std::vector<Place> places_of_interest(const Scene& scene, const std::vector<Row>& rows) {
  std::vector<Place> places;
  const auto add = [&](const Place& place) {
    if (std::ranges::count(places, place) == 0) places.push_back(place);
  };
  const auto add_cell = [&](const Row& row, const Operation* wanted) {
    if (wanted == nullptr) return;
    const auto cell = std::ranges::find(row.cells, wanted->id, [](const auto& of) { return of.second->id; });
    if (cell != row.cells.end()) add(cell->first);
  };
  for (const Row& row : rows) {
    add_cell(row, row.divergence.operation);
    if (row.stop) add(*row.stop);
    if (!row.divergence.step) continue;
    const auto cell = row.cells.lower_bound({*row.divergence.step, INT64_MIN});
    if (cell != row.cells.end() && cell->first.step == row.divergence.step) add(cell->first);
  }
  for (const Row& row : rows) {
    if (const Wait* wait = scene.wait_of(row.ranks[0])) add_cell(row, wait->operation);
  }
  for (const Row& row : rows) {
    if (!row.cells.empty()) add_cell(row, scene.parted_at(*scene.job.rank(row.ranks[0])));
  }
  for (const Row& row : rows) {
    if (!row.cells.empty()) add(row.cells.rbegin()->first);
  }
  return places;
}

void choose_columns(const std::vector<Place>& interest, Timeline& timeline) {
  std::set<Place> used(interest.begin(), interest.end());
  for (const Row& row : timeline.rows) {
    for (const Place& place : row.cells | std::views::keys) used.insert(place);
  }
  const std::vector<Place> all(used.begin(), used.end());
  std::vector<std::size_t> centres;
  for (const Place& place : interest) centres.push_back(std::ranges::lower_bound(all, place) - all.begin());

  std::map<std::size_t, bool> kept;  // and whether it is wide
  std::size_t width = 0;
  const auto keep = [&](std::size_t at, bool wide) {
    if (at < all.size() && width < kWidth && kept.emplace(at, wide).second) width += wide ? kWideSpan : 1;
  };
  for (const std::size_t centre : centres) keep(centre, kept.size() < kMostWide);
  // What led up to the first shows what it should have been.
  if (kept.size() < kMostWide) keep(centres[0] - 1, true);
  for (std::size_t reach = 1; reach < kWidth; ++reach) {
    for (const std::size_t centre : centres) {
      keep(centre - reach, false);
      keep(centre + reach, false);
    }
  }
  std::size_t next = 0;
  for (const auto& [at, wide] : kept) {
    timeline.columns.push_back({all[at], wide, at - next});
    next = at + 1;
  }
  timeline.skipped_after = all.size() - next;
  timeline.has_steps = all.back().step > 0;
}

}  // namespace

Timeline lay_out_timeline(const Scene& scene) {
  Timeline timeline;
  choose_rows(scene, timeline);
  place_operations(scene, timeline.rows);
  for (Row& row : timeline.rows) mark_divergence(scene, row);
  const std::vector<Place> interest = places_of_interest(scene, timeline.rows);
  if (!interest.empty()) choose_columns(interest, timeline);
  return timeline;
}

}  // namespace doctor::page
