#include "analyzer/cause/clues.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/trim.hpp>
#include <ranges>
#include <sstream>

#include "analyzer/cause/handled.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

constexpr std::size_t kMaxOfASort = 8;

// These are meant to differ from one rank or host to the next.
constexpr std::array<std::string_view, 7> kOwnToEach{"gpu",
                                                     "NCCL_HOSTID",
                                                     "NCCL_RAS_ADDR",
                                                     "NCCL_DEBUG_FILE",
                                                     "NCCL_TOPO_DUMP_FILE",
                                                     "NCCL_GRAPH_DUMP_FILE",
                                                     "NCCL_PROFILER_PLUGIN"};

using Clues = std::vector<std::string>;

std::string setting_of(const Rank& rank, const std::string& name) {
  const auto found = rank.device.settings.find(name);
  return found != rank.device.settings.end() ? found->second : "unset";
}

Clues gpu_faults(const Situation& situation) {
  Clues clues;
  for (const auto& [gpu, what] : situation.run.gpu_faults) {
    std::vector<int> ranks;
    for (const auto& [number, rank] : situation.job.ranks) {
      if (setting_of(*rank, "gpu") == gpu) ranks.push_back(number);
    }
    if (!ranks.empty()) clues.push_back(fmt::format("The GPU of {} ({}) {}.", name_ranks(ranks), gpu, what));
  }
  return clues;
}

std::string name_setting(const std::string& name) {
  if (name == "nccl") return "NCCL's version";
  if (name == "cuda") return "The driver's CUDA version";
  return name == "driver" ? "The driver's version" : name;
}

Clues differing_settings(const Job& job) {
  std::set<std::string> names;
  for (const Rank* rank : job.ranks | std::views::values) {
    for (const std::string& name : rank->device.settings | std::views::keys) names.insert(name);
  }
  Clues clues;
  for (const std::string& name : names) {
    std::map<std::string, std::vector<int>> by_value;
    for (const auto& [number, rank] : job.ranks) {
      if (!rank->device.settings.empty()) by_value[setting_of(*rank, name)].push_back(number);
    }
    // A version that a rank could not read is no difference.
    if (!name.starts_with("NCCL_")) by_value.erase("unset");
    if (by_value.size() < 2 || std::ranges::count(kOwnToEach, name) != 0) continue;
    std::vector<std::string> sides;
    for (const auto& [value, ranks] : by_value) {
      if (sides.size() < kMaxOfASort) sides.push_back(fmt::format("{} on {}", value, name_ranks(ranks)));
    }
    clues.push_back(fmt::format("{} differs: {}.", name_setting(name), fmt::join(sides, "; ")));
  }
  return clues;
}

// The status ends with two sections, each under a title and a rule.
Clues ras_complaints(const std::string& status) {
  Clues clues;
  bool reached = false;
  std::istringstream lines(status);
  for (std::string line; std::getline(lines, line);) {
    boost::trim(line);
    if (line == "Errors" || line == "Warnings") {
      reached = true;
    } else if (reached && line.find_first_not_of('=') != std::string::npos) {
      clues.push_back("NCCL's RAS: " + line);
    }
  }
  if (reached && clues.empty()) clues.emplace_back("NCCL's RAS sees no dead process and no error.");
  return clues;
}

Clues cuda_context(const Job& job, const std::vector<int>& ranks) {
  std::map<std::string, std::vector<int>> by_text;
  for (const int number : ranks) {
    const Rank* rank = job.rank(number);
    if (rank == nullptr) continue;
    if (const auto& calls = rank->device.cuda_calls; !calls.empty())
      by_text[fmt::format("a thread is in {}", fmt::join(calls, ", and one in "))].push_back(number);
    if (const auto& kernels = rank->device.last_kernels; !kernels.empty())
      by_text[fmt::format("the last finished kernels, newest first, are {}", fmt::join(kernels, ", "))]
          .push_back(number);
  }
  Clues clues;
  for (const auto& [text, alike] : by_text)
    clues.push_back(fmt::format("On {}, {}.", name_ranks(alike), text));
  return clues;
}

}  // namespace

void add_clues(const Situation& situation, Finding& finding) {
  const auto add = [&](const Clues& clues) {
    std::ranges::copy(clues | std::views::take(kMaxOfASort), std::back_inserter(finding.clues));
  };
  add(gpu_faults(situation));
  if (finding.kind == FindingKind::missing_rank) add(dead_threads(situation.job, finding));
  const bool below_the_job = finding.kind == FindingKind::transport_stall ||
                             (finding.kind == FindingKind::startup && finding.culprit_ranks.empty());
  if (below_the_job) {
    add(differing_settings(situation.job));
    add(ras_complaints(situation.run.ras_status));
  }
  if (finding.certainty == Certainty::suspected)
    add(cuda_context(situation.job, below_the_job ? finding.waiting_ranks : finding.culprit_ranks));
}

}  // namespace doctor
