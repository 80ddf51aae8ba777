#include "analyzer/cause/slip.hpp"

#include <algorithm>
#include <set>

#include "analyzer/cause/own_steps.hpp"
#include "analyzer/hash.hpp"

namespace doctor {
namespace {

using Operations = std::vector<const Operation*>;

bool begins_a_step(const std::vector<std::uint32_t>& before, const std::vector<std::uint32_t>& row) {
  for (std::size_t i = 0; i < row.size(); ++i) {
    if (row[i] != row[0] || before[i] >= row[i]) return false;
  }
  return true;
}

std::uint64_t line_of(const Operation* op) {
  return is_symmetric(op->kind) || op->label ? op->site() : 0;
}

std::uint64_t lines_of(const Operations& row) {
  std::uint64_t lines = 0;
  for (const Operation* op : row) lines = hash_of(lines, line_of(op));
  return lines;
}

}  // namespace

std::optional<std::size_t> find_slip(const Lineup& lineup, const std::vector<bool>& in_camp) {
  // Under Join, lines and steps differ by design.
  if (std::ranges::any_of(lineup.ranks, [](const Rank* rank) { return (rank->traits & trait::kJoin) != 0; }))
    return std::nullopt;
  const auto& rows = lineup.rows;
  const auto steps = common_steps(lineup);
  std::size_t start = rows.empty() ? 0 : rows.size() - 1;
  while (start > 0 && !begins_a_step(steps[start - 1], steps[start])) --start;
  if (start == 0) return std::nullopt;

  std::set<std::uint64_t> usual;
  for (std::size_t row = 0; row < start; ++row) usual.insert(lines_of(rows[row]));
  const std::size_t outsider = std::ranges::find(in_camp, false) - in_camp.begin();
  for (std::size_t row = start; row < rows.size() && outsider < in_camp.size(); ++row) {
    const bool usual_lines = usual.contains(lines_of(rows[row]));
    std::vector<bool> differs;
    for (std::size_t i = 0; i < rows[row].size(); ++i) {
      differs.push_back(steps[row][i] != steps[row][outsider] ||
                        (!usual_lines && line_of(rows[row][i]) != line_of(rows[row][outsider])));
    }
    if (differs == in_camp) return row;
    if (std::ranges::count(differs, true) != 0) break;
  }
  return std::nullopt;
}

}  // namespace doctor
