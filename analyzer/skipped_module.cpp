#include "analyzer/skipped_module.hpp"

#include <algorithm>
#include <ranges>
#include <set>

namespace doctor {
namespace {

using Operations = std::vector<const Operation*>;

// The party's labelled collectives in the group, from the conflict backwards for as long as none is missing.
Operations lead_up_to(const Suspect& party) {
  const Operation& last = *party.operation;
  Operations operations;
  for (const Operation& op : party.rank->history | std::views::reverse) {
    if (op.group != last.group || !is_collective(op.kind) || op.position > last.position) continue;
    if (!op.label || op.position != last.position - operations.size()) break;
    operations.push_back(&op);
  }
  return operations;
}

// Which of `modules` came first in the latest pass through the model that had them all.
std::optional<std::string> first_in_a_pass(const Operations& agreed, const Operation& like,
                                           const std::set<std::string>& modules) {
  std::optional<std::string> answer;
  std::vector<std::string> met;
  std::set<std::string> pass;
  for (const Operation* op : agreed) {
    if (op->kind != like.kind) continue;
    const bool in_phase = op->label->phase == like.label->phase;
    if (!in_phase || pass.contains(op->label->module)) {
      pass.clear();
      met.clear();
    }
    if (!in_phase) continue;
    pass.insert(op->label->module);
    if (modules.contains(op->label->module)) met.push_back(op->label->module);
    if (met.size() == modules.size()) answer = met[0];
  }
  return answer;
}

std::optional<Skip> skip_among(std::vector<Suspect> parties, const Operations& agreed) {
  const Operation& first = *parties[0].operation;
  std::set<std::string> modules;
  for (const Suspect& party : parties) {
    const Operation& op = *party.operation;
    if (op.kind != first.kind || op.step != first.step || op.label->phase != first.label->phase) return {};
    modules.insert(op.label->module);
  }
  if (modules.contains("")) return {};
  const auto due = first_in_a_pass(agreed, first, modules);
  Skip skip{.parties = std::move(parties)};
  if (!due) return skip;
  skip.due = {first.label->phase, *due};
  for (std::size_t i = 0; i < skip.parties.size(); ++i) {
    if (skip.parties[i].operation->label->module != *due) skip.skippers.push_back(i);
  }
  return skip;
}

}  // namespace

std::optional<Skip> find_skipped_module(const Conflict& conflict) {
  std::vector<Operations> backwards;
  std::ranges::transform(conflict.parties, std::back_inserter(backwards), lead_up_to);
  Operations agreed;
  for (std::size_t back = std::ranges::min(backwards, {}, &Operations::size).size(); back-- > 0;) {
    const auto differs = [&](const Operations& of_party) {
      return *of_party[back]->label != *backwards[0][back]->label;
    };
    if (std::ranges::none_of(backwards, differs)) {
      agreed.push_back(backwards[0][back]);
      continue;
    }
    std::vector<Suspect> parties = conflict.parties;
    for (std::size_t i = 0; i < parties.size(); ++i) parties[i].operation = backwards[i][back];
    return skip_among(std::move(parties), agreed);
  }
  return std::nullopt;
}

}  // namespace doctor
