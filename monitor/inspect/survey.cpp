#include "monitor/inspect/survey.hpp"

#include <algorithm>
#include <ranges>
#include <thread>

#include "monitor/children.hpp"
#include "monitor/inspect/native_stacks.hpp"
#include "monitor/inspect/observation.hpp"
#include "tracer/ring/format.hpp"

namespace doctor {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxChildren = 64;  // of all the ranks together
constexpr Duration kSampleInterval = 70ms;
constexpr Duration kAnswerPatience = 2s;

// A rank may have started the other ranks, as Lightning's first does.
ProcessTree tree_without(const std::vector<Rank>& ranks) {
  ProcessTree tree = read_process_tree();
  for (const Rank& rank : ranks) {
    if (!rank.ended) std::erase_if(tree, [&](const auto& edge) { return edge.second == rank.identity.pid; });
  }
  return tree;
}

}  // namespace

void survey(const std::vector<Rank>& ranks, const std::vector<Target>& targets,
            const std::filesystem::path& rings, Duration window,
            const std::function<void(std::size_t, const Inspection&)>& publish) {
  const Time began(ring::now());
  const auto elapsed = [&] { return Time(ring::now()) - began; };
  const ProcessTree tree = tree_without(ranks);
  std::vector<std::vector<Observation>> families;
  std::size_t children = 0;
  for (const Target& target : targets) {
    const auto pid = static_cast<pid_t>(ranks[target.index].identity.pid);
    families.emplace_back().emplace_back(pid, rings);
    if (!target.suspect) continue;
    for (const pid_t child : descendants_of(pid, tree)) {
      if (children++ < kMaxChildren) families.back().emplace_back(child, rings);
    }
  }

  auto everyone = families | std::views::join;
  do {
    std::this_thread::sleep_for(kSampleInterval);
    std::ranges::for_each(everyone, &Observation::sample);
  } while (elapsed() <
           (std::ranges::any_of(everyone, &Observation::awaits_answer) ? kAnswerPatience : window));

  std::vector<Inspection> inspections;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const Inspection* earlier = fresh_inspection(&ranks[targets[i].index]);
    Inspection& inspection = inspections.emplace_back(
        Inspection{.taken = began, .span = earlier != nullptr ? began - earlier->taken : elapsed()});
    for (const Observation& observation : families[i])
      inspection.processes.push_back(observation.result(earlier));
  }
  // A refresh waits for its native stacks, so that the report never loses those that it has.
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const Inspection* earlier = fresh_inspection(&ranks[targets[i].index]);
    if (earlier == nullptr || earlier->processes[0].threads[0].native.empty())
      publish(targets[i].index, inspections[i]);
  }
  for (std::size_t i = 0; i < targets.size(); ++i) {
    Inspection& inspection = inspections[i];
    if (targets[i].suspect || inspection.processes[0].threads[0].python.empty()) {
      for (InspectedProcess& process : inspection.processes) {
        if (!add_native_stacks(process) && &process == inspection.processes.data())
          inspection.ptrace_denied = true;
      }
    }
    publish(targets[i].index, inspection);
  }
}

}  // namespace doctor
