#include "analyzer/cause/skipped_module.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <span>

#include "analyzer/hash.hpp"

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

// The rows of the pass that was under way, newest first.
auto this_pass(Rows agreed, const Operation* op) {
  return agreed | std::views::reverse | std::views::take_while([op](const Operations& row) {
           return row[0]->step == op->step && label_of(row[0]).phase == label_of(op).phase;
         });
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

// One that earlier steps never ran, if a minority runs it and the rest keep to their routine.
const Operation* new_among(Rows agreed, const Operations& split) {
  std::set<std::uint64_t> known;
  for (const Operations& row : agreed) known.insert(role_of(row[0]));
  Operations unknown;
  std::ranges::copy_if(split, std::back_inserter(unknown),
                       [&](const Operation* op) { return !known.contains(role_of(op)); });
  const bool one_module =
      !unknown.empty() && std::ranges::count(unknown, role_of(unknown[0]), role_of) == std::ssize(unknown);
  return one_module && 2 * unknown.size() <= split.size() ? unknown[0] : nullptr;
}

std::optional<Skip> skip_at(Rows agreed, const Operations& split) {
  if (std::ranges::count(split, split[0]->step, &Operation::step) != std::ssize(split)) return std::nullopt;
  const bool alike = std::ranges::all_of(split, [&](const Operation* op) {
    return has_module(op) && op->kind == split[0]->kind && op->label->phase == label_of(split[0]).phase;
  });
  Skip skip{.row = agreed.size()};
  const Operation* odd = due_among(agreed, split);
  if (odd == nullptr && alike) {
    odd = new_among(agreed, split);
    skip.is_new = odd != nullptr;
  }
  if (odd == nullptr) return alike ? std::optional(skip) : std::nullopt;

  // Otherwise the ranks differ in how many passes they make, and not in what a pass runs.
  auto pass = this_pass(agreed, odd);
  const bool ran_already =
      std::ranges::any_of(pass, [&](const Operations& row) { return role_of(row[0]) == role_of(odd); });
  if (!has_module(odd) || (!alike && (pass.begin() == pass.end() || ran_already))) return std::nullopt;
  skip.module = *odd->label;
  for (std::size_t i = 0; i < split.size(); ++i) {
    if ((role_of(split[i]) == role_of(odd)) == skip.is_new) skip.culprits.push_back(i);
  }
  return skip;
}

}  // namespace

std::optional<Skip> find_skipped_module(const Lineup& lineup) {
  const auto split = std::ranges::find_if(lineup.rows, [](const Operations& row) {
    return std::ranges::any_of(row, has_module) &&
           std::ranges::count(row, role_of(row[0]), role_of) != std::ssize(row);
  });
  if (split == lineup.rows.end()) return std::nullopt;
  return skip_at({lineup.rows.begin(), split}, *split);
}

}  // namespace doctor
