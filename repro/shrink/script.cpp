#include "repro/shrink/script.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

#include "analyzer/frames.hpp"
#include "analyzer/report/finding_json.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

// One rank, in the usual turns or in the one in which it diverges.
struct Role {
  int rank;
  bool diverges;
  const std::vector<Act>* acts;
};
using Roles = std::vector<Role>;

// JSON in ASCII is a Python literal too, and has no line break.
std::string literal(const std::string& text) {
  constexpr std::size_t kLongest = 200;
  return Json(text.substr(0, kLongest)).dump(-1, ' ', true, Json::error_handler_t::replace);
}

std::string by_rank(const std::map<int, std::string>& values) {
  std::vector<std::string> entries;
  for (const auto& [rank, value] : values) entries.push_back(fmt::format("{}: {}", rank, value));
  const bool alike =
      std::ranges::all_of(values, [&](const auto& entry) { return entry.second == values.begin()->second; });
  return alike ? values.begin()->second : fmt::format("{{{}}}[rank]", fmt::join(entries, ", "));
}

// One line, for all the roles that share it.
class Statement {
 public:
  Statement(const Program& program, const Roles& roles, std::size_t index)
      : program_(program), roles_(roles), index_(index), act_((*roles[0].acts)[index]) {}

  [[nodiscard]] std::string text() const {
    if (act_.sort == Act::Sort::stall) return "time.sleep(3600)";
    if (act_.sort == Act::Sort::die) return "os._exit(1)";
    std::vector<std::string> words = arguments();
    const auto add_unless = [&](const char* name, const std::string& value, std::string_view usual) {
      if (value != usual) words.push_back(fmt::format("{}={}", name, value));
    };
    add_unless("op", value(reduction_of), "dist.ReduceOp.SUM");
    add_unless("tag", value([](const Act& act) { return std::to_string(act.tag); }), "0");
    add_unless("group", value([](const Act& act) {
                 return act.group == 0 ? "None" : fmt::format("group_{}", act.group);
               }),
               "None");
    const std::string_view name = act_.kind == OpKind::all_to_all       ? "all_to_all_single"
                                  : act_.kind == OpKind::reduce_scatter ? "reduce_scatter_tensor"
                                                                        : name_of(act_.kind);
    return fmt::format("dist.{}({})", name, fmt::join(words, ", "));
  }

 private:
  static std::string reduction_of(const Act& act) {
    return fmt::format("dist.ReduceOp.{}", name_of(std::max(act.reduction, Reduction::sum)));
  }

  [[nodiscard]] std::string value(const std::function<std::string(const Act&)>& of) const {
    std::array<std::map<int, std::string>, 2> values;
    for (const Role& role : roles_) values[role.diverges ? 1 : 0][role.rank] = of((*role.acts)[index_]);
    if (values[0].empty() || values[1].empty()) return by_rank(values[values[0].empty() ? 1 : 0]);
    const auto [usual, diverging] = std::pair(by_rank(values[0]), by_rank(values[1]));
    return usual == diverging ? usual : fmt::format("{} if diverges else {}", diverging, usual);
  }

  [[nodiscard]] std::string tensor(std::size_t shares = 1) const {
    const std::string dtype =
        value([](const Act& act) { return fmt::format("torch.{}", name_of(act.dtype)); });
    const std::string count = value([&](const Act& act) { return std::to_string(act.count * shares); });
    return fmt::format("torch.zeros({}{})", count, dtype == "torch.float32" ? "" : ", dtype=" + dtype);
  }

  [[nodiscard]] std::vector<std::string> uneven_arguments() const {
    const std::string sent =
        value([](const Act& act) { return fmt::format("[{}]", fmt::join(act.send_sizes, ", ")); });
    const std::string received =
        value([](const Act& act) { return fmt::format("[{}]", fmt::join(act.recv_sizes, ", ")); });
    const auto bytes = [](const std::string& sizes) {
      return fmt::format("torch.zeros(sum({}), dtype=torch.uint8)", sizes);
    };
    return {bytes(received), bytes(sent), received, sent};
  }

  [[nodiscard]] std::vector<std::string> arguments() const {
    const std::size_t members = program_.groups[act_.group].size();
    const std::string peer = value([](const Act& act) { return std::to_string(act.peer); });
    const std::string list = fmt::format("[{} for _ in range({})]", tensor(), members);
    const std::string roots_list = fmt::format(
        "{} if rank == {} else None", list, peer.find(" if ") == std::string::npos ? peer : '(' + peer + ')');
    switch (act_.kind) {
      case OpKind::all_reduce:
        return {tensor()};
      case OpKind::broadcast:
        return {tensor(), "src=" + peer};
      case OpKind::recv:
        return {tensor(), act_.peer == kAnyPeer ? "src=None" : "src=" + peer};
      case OpKind::reduce:
      case OpKind::send:
        return {tensor(), "dst=" + peer};
      case OpKind::all_gather:
        return {list, tensor()};
      case OpKind::gather:
        return {tensor(), roots_list, "dst=" + peer};
      case OpKind::scatter:
        return {tensor(), roots_list, "src=" + peer};
      case OpKind::reduce_scatter:
        return {tensor(), tensor(members)};
      case OpKind::all_to_all:
        return act_.send_sizes.empty() ? std::vector{tensor(members), tensor(members)} : uneven_arguments();
      default:
        return {};
    }
  }

  const Program& program_;
  const Roles& roles_;
  std::size_t index_;
  const Act& act_;
};

// Those that diverge come first, so that their branch is tried before the one of their rank.
std::vector<Roles> branches_of(const Program& program) {
  std::vector<Roles> branches;
  const auto add = [&](const Role& role) {
    const auto same = std::ranges::find_if(
        branches, [&](const Roles& roles) { return shape_of(*roles[0].acts) == shape_of(*role.acts); });
    (same != branches.end() ? *same : branches.emplace_back()).push_back(role);
  };
  for (const bool diverges : {true, false}) {
    for (int rank = 0; rank < std::ssize(program.parts); ++rank) {
      const Part& part = program.parts[rank];
      if (!diverges) add({rank, false, program.turns > 1 ? &part.usual : &part.last});
      if (diverges && program.turns > 1 && part.is_culprit) add({rank, true, &part.last});
    }
  }
  return branches;
}

std::string is_among(const std::vector<int>& ranks) {
  return ranks.size() == 1 ? fmt::format("rank == {}", ranks[0])
                           : fmt::format("rank in ({})", fmt::join(ranks, ", "));
}

std::string condition_of(const Roles& roles, std::size_t culprits) {
  std::array<std::vector<int>, 2> ranks;
  for (const Role& role : roles) ranks[role.diverges ? 1 : 0].push_back(role.rank);
  std::vector<std::string> terms;
  if (!ranks[1].empty())
    terms.push_back(ranks[1].size() == culprits ? "diverges" : "diverges and " + is_among(ranks[1]));
  if (!ranks[0].empty()) terms.push_back(is_among(ranks[0]));
  return fmt::format("{}", fmt::join(terms, " or "));
}

std::string body_of(const Program& program) {
  std::string body;
  std::string indent = "    ";
  const auto add_line = [&](const std::string& line) { body += indent + line + '\n'; };
  for (std::size_t group = 1; group < program.groups.size(); ++group)
    add_line(fmt::format("group_{} = dist.new_group([{}], timeout=TIMEOUT)", group,
                         fmt::join(program.groups[group], ", ")));
  std::vector<int> culprits;
  for (int rank = 0; rank < std::ssize(program.parts); ++rank) {
    if (program.parts[rank].is_culprit) culprits.push_back(rank);
  }
  if (program.turns > 1) {
    add_line(fmt::format("for turn in range({}):  # all but the last go well", program.turns));
    indent += "    ";
    add_line(fmt::format("diverges = {} and turn == {}", is_among(culprits), program.turns - 1));
  }
  const std::vector<Roles> branches = branches_of(program);
  for (const Roles& roles : branches) {
    if (branches.size() > 1) {
      add_line(&roles == &branches.back() ? "else:"
                                          : fmt::format("{} {}:", &roles == branches.data() ? "if" : "elif",
                                                        condition_of(roles, culprits.size())));
    }
    for (std::size_t index = 0; index < roles[0].acts->size(); ++index)
      add_line((branches.size() > 1 ? "    " : "") + Statement(program, roles, index).text());
  }
  return body;
}

std::string recorded_of(const Program& program, const Finding& finding) {
  std::string text = fmt::format("    \"fault\": {},\n", literal(finding.headline));
  for (int rank = 0; const Part& part : program.parts) {
    const auto side = std::ranges::find_if(finding.sides, [&](const Side& one) {
      return std::ranges::count(one.ranks, part.recorded_rank) != 0;
    });
    std::string doing = side != finding.sides.end() ? ": " + side->doing : "";
    if (side != finding.sides.end() && side->location)
      doing += fmt::format(" at {}:{}", short_path(side->location->file), side->location->line);
    text += fmt::format("    {}: {},\n", rank++,
                        literal(fmt::format("was rank {}{}", part.recorded_rank, doing)));
  }
  return text;
}

}  // namespace

std::string script_of(const Program& program, const Finding& finding) {
  const std::string body = body_of(program);
  return fmt::format(R"({}

It needs only PyTorch, on the CPU. Run it with `python`, or for the diagnosis with `nccl-doctor run -- python`.
"""

import os
import tempfile
{}from datetime import timedelta

import torch
import torch.distributed as dist

RANKS = {}
TIMEOUT = timedelta(seconds=60)
RECORDED = {{
{}}}


def main(rank, init_method):
    dist.init_process_group("gloo", init_method, TIMEOUT, RANKS, rank)
{}    dist.destroy_process_group()


if __name__ == "__main__":
    if "TORCHELASTIC_RUN_ID" in os.environ:
        main(int(os.environ["RANK"]), "env://")
    else:
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(main, (f"file://{{folder}}/store",), RANKS)
)",
                     kScriptStart, body.find("time.sleep") != std::string::npos ? "import time\n" : "",
                     program.parts.size(), recorded_of(program, finding), body);
}

}  // namespace doctor
