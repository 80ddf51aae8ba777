#include "analyzer/cause/skipped_module.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <span>
#include <utility>

#include "analyzer/cause/abandoned_forward.hpp"
#include "analyzer/cause/advice.hpp"
#include "analyzer/hash.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

using Operations = std::vector<const Operation*>;
using Rows = std::span<const Operations>;

Label label_of(const Operation* op) {
  return op->label ? *op->label : Label{};
}

bool has_module(const Operation* op) {
  return op->label && !op->label->module.empty();
}

// Tells one operation of a step from the others.
std::uint64_t role_of(const Operation* op) {
  return has_module(op) ? hash_of(op->kind, op->label->phase, op->label->module)
                        : hash_of(op->kind, op->site());
}

// Which of `roles` came first, the last time that all of them followed `start` before it came round again.
std::optional<std::uint64_t> first_after(Rows agreed, std::uint64_t start,
                                         const std::set<std::uint64_t>& roles) {
  std::optional<std::uint64_t> answer;
  std::optional<std::uint64_t> first;
  std::set<std::uint64_t> to_meet;
  for (const Operations& row : agreed) {
    const std::uint64_t role = role_of(row[0]);
    if (to_meet.erase(role) != 0) {
      first = first.value_or(role);
      if (to_meet.empty()) answer = first;
    }
    if (role != start) continue;
    to_meet = roles;
    first.reset();
  }
  return answer;
}

bool is_same_pass(const Operation* a, const Operation* b) {
  return a->step == b->step && label_of(a).phase == label_of(b).phase;
}

// The rows of the pass that was under way, newest first.
auto this_pass(Rows agreed, const Operation* op) {
  return agreed | std::views::reverse |
         std::views::take_while([op](const Operations& row) { return is_same_pass(row[0], op); });
}

// The operation before the split may itself be one that no full pass had, so a few before it are tried.
const Operation* due_among(Rows agreed, const Operations& split) {
  constexpr std::ptrdiff_t kStartsTried = 8;
  std::set<std::uint64_t> roles;
  std::ranges::transform(split, std::inserter(roles, roles.end()), role_of);
  for (const Operations& start : agreed | std::views::reverse | std::views::take(kStartsTried)) {
    if (const auto role = first_after(agreed, role_of(start[0]), roles))
      return *std::ranges::find(split, *role, role_of);
  }
  return nullptr;
}

// How often the operation's role has come in the pass that is under way, and at most in any before it.
std::pair<int, int> times_in_a_pass(Rows agreed, const Operation* op) {
  int now = 0;
  int most = 0;
  for (std::size_t row = 0; row < agreed.size(); ++row) {
    now += role_of(agreed[row][0]) == role_of(op) ? 1 : 0;
    if (!is_same_pass(agreed[row][0], row + 1 < agreed.size() ? agreed[row + 1][0] : op))
      most = std::max(most, std::exchange(now, 0));
  }
  return {now, most};
}

// The one module that runs more often than in any earlier pass, while the other ranks keep to their routine.
std::optional<std::pair<const Operation*, Skip::Deed>> surplus_among(Rows agreed, const Operations& split,
                                                                     bool alike) {
  std::optional<std::pair<const Operation*, Skip::Deed>> surplus;
  std::set<std::uint64_t> tried;
  for (const Operation* op : split) {
    if (!tried.insert(role_of(op)).second) continue;
    const auto [now, most] = times_in_a_pass(agreed, op);
    if (now < most) continue;
    if (surplus || !has_module(op) || now > most) return std::nullopt;
    surplus = {op, now == 0 ? Skip::Deed::added : Skip::Deed::repeated};
  }
  if (!surplus || (alike && surplus->second == Skip::Deed::added)) return surplus;
  // Otherwise it may begin another pass, as in generation.
  const Operation* first = nullptr;
  for (const Operations& row : this_pass(agreed, surplus->first)) first = row[0];
  const bool is_within_a_forward =
      first != nullptr && label_of(first).phase == "forward" && role_of(first) != role_of(surplus->first);
  return is_within_a_forward ? surplus : std::nullopt;
}

Skip skip_of(Rows agreed, const Operations& split, const Operation* odd, Skip::Deed deed) {
  Skip skip{.row = agreed.size(), .module = *odd->label, .deed = deed};
  for (std::size_t i = 0; i < split.size(); ++i) {
    if ((role_of(split[i]) == role_of(odd)) != (deed == Skip::Deed::skipped)) skip.doers.push_back(i);
  }
  return skip;
}

std::optional<Skip> skip_at(Rows agreed, const Operations& split) {
  if (std::ranges::count(split, split[0]->step, &Operation::step) != std::ssize(split)) return std::nullopt;
  const bool alike = std::ranges::all_of(split, [&](const Operation* op) {
    return has_module(op) && op->kind == split[0]->kind && op->label->phase == label_of(split[0]).phase;
  });
  if (const auto surplus = surplus_among(agreed, split, alike))
    return skip_of(agreed, split, surplus->first, surplus->second);
  const Operation* odd = due_among(agreed, split);
  if (odd == nullptr) return alike ? std::optional(Skip{.row = agreed.size()}) : std::nullopt;

  // Otherwise the ranks differ in how many passes they make, and not in what a pass runs.
  auto pass = this_pass(agreed, odd);
  const bool ran_already =
      std::ranges::any_of(pass, [&](const Operations& row) { return role_of(row[0]) == role_of(odd); });
  if (!has_module(odd) || (!alike && (pass.begin() == pass.end() || ran_already))) return std::nullopt;
  return skip_of(agreed, split, odd, Skip::Deed::skipped);
}

}  // namespace

std::string describe_deed(const std::vector<int>& doers, Skip::Deed deed, const std::string& module) {
  if (deed == Skip::Deed::abandoned) return ranks_that(doers, "stopped short of " + module);
  if (deed == Skip::Deed::repeated) return ranks_that(doers, "repeated " + module);
  return ranks_that(doers, (deed == Skip::Deed::added ? "alone ran " : "skipped ") + module);
}

void advise_on_deed(Skip::Deed deed, Traits traits, Finding& finding) {
  if (deed == Skip::Deed::abandoned) return advise(Pattern::abandoned_forward, traits, finding);
  // The ranks' forwards agreed, so a module that is missing from a backward was gathered there.
  if (finding.label->phase == "backward") return advise(Pattern::module_without_gradient, traits, finding);
  advise(deed == Skip::Deed::repeated ? Pattern::repeated_module : Pattern::skipped_module, traits, finding);
}

std::optional<Skip> find_skipped_module(const Lineup& lineup) {
  const auto split = std::ranges::find_if(lineup.rows, [](const Operations& row) {
    return std::ranges::any_of(row, has_module) &&
           std::ranges::count(row, role_of(row[0]), role_of) != std::ssize(row);
  });
  if (split == lineup.rows.end()) return std::nullopt;
  if (auto skip = find_abandoned_forward(lineup, split - lineup.rows.begin())) return skip;
  return skip_at({lineup.rows.begin(), split}, *split);
}

}  // namespace doctor
