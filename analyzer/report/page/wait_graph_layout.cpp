#include "analyzer/report/page/wait_graph_layout.hpp"

#include <algorithm>
#include <deque>
#include <ranges>
#include <utility>

#include "analyzer/compatibility.hpp"
#include "analyzer/hash.hpp"

namespace doctor::page {
namespace {

using Node = WaitGraph::Node;
using Depths = std::map<int, int>;

constexpr std::size_t kMostInLayer = 4;

Depths find_depths(const Scene& scene) {
  std::map<const Need*, std::vector<int>> waiters;
  for (const int rank : scene.waits() | std::views::keys)
    waiters[scene.wait_of(rank)->need.get()].push_back(rank);
  std::map<int, std::vector<const Need*>> needed_by;
  for (const Need* need : waiters | std::views::keys) {
    for (const int rank : need->absent) needed_by[rank].push_back(need);
  }

  Depths depths;
  std::deque<int> queue;
  const auto reach = [&](int rank, int depth) {
    if (depths.emplace(rank, std::min(depth, WaitGraph::kDeepest)).second) queue.push_back(rank);
  };
  const auto spread = [&] {
    for (; !queue.empty(); queue.pop_front()) {
      const auto needs = needed_by.find(queue.front());
      if (needs == needed_by.end()) continue;
      for (const Need* need : needs->second) {
        for (const int waiter : std::exchange(waiters[need], {})) reach(waiter, depths[queue.front()] + 1);
      }
    }
  };
  if (scene.finding != nullptr) {
    for (const int rank : scene.finding->culprit_ranks) reach(rank, 0);
  }
  const int beside_culprits = depths.empty() ? 0 : 1;
  for (const int rank : needed_by | std::views::keys) {
    if (scene.wait_of(rank) == nullptr) reach(rank, 0);
  }
  for (const int rank : scene.waits() | std::views::keys) {
    if (scene.wait_of(rank)->need->absent.empty()) reach(rank, beside_culprits);
  }
  spread();
  // The rest are in cycles with no culprit, or wait for those.
  for (const int rank : needed_by | std::views::keys) {
    reach(rank, 0);
    spread();
  }
  return depths;
}

// The same for every rank that is in one collective.
std::uint64_t subject_of(const Wait& wait) {
  const Operation& op = *wait.operation;
  if (is_collective(op.kind)) return hash_of(op.group, op.position);
  return std::hash<const Need*>()(wait.need.get());
}

std::vector<Node> fold(const Scene& scene, const Depths& depths, bool by_likeness) {
  std::vector<Node> nodes;
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::size_t> known;
  for (const auto& [rank, depth] : depths) {
    const Wait* wait = scene.wait_of(rank);
    const std::uint64_t hash = hash_of(depth, static_cast<int>(scene.role_of(rank)), scene.state_of(rank),
                                       wait != nullptr ? likeness_of(scene.job, *wait->operation) : 0);
    const std::uint64_t subject = wait != nullptr && !by_likeness ? subject_of(*wait) : 0;
    const auto [entry, is_new] = known.emplace(std::pair(hash, subject), nodes.size());
    Node& node = is_new ? nodes.emplace_back(Node{.depth = depth}) : nodes[entry->second];
    node.ranks.push_back(rank);
    if (wait != nullptr && subject_of(*scene.wait_of(node.ranks[0])) != subject_of(*wait))
      node.one_wait = false;
  }
  std::ranges::stable_sort(nodes, {}, [&](const Node& node) {
    return std::tuple(node.depth, scene.role_of(node.ranks[0]), -std::ssize(node.ranks));
  });
  return nodes;
}

bool is_crowded(const std::vector<Node>& nodes) {
  for (std::size_t i = kMostInLayer; i < nodes.size(); ++i) {
    if (nodes[i].depth == nodes[i - kMostInLayer].depth) return true;
  }
  return false;
}

std::vector<Node> pool(std::vector<Node> nodes) {
  std::vector<Node> kept;
  for (Node& node : nodes) {
    if (kept.size() < kMostInLayer || kept[kept.size() - kMostInLayer].depth != node.depth) {
      kept.push_back(std::move(node));
      continue;
    }
    kept.back().pooled = true;
    kept.back().ranks.insert(kept.back().ranks.end(), node.ranks.begin(), node.ranks.end());
  }
  for (Node& node : kept) std::ranges::sort(node.ranks);
  return kept;
}

void connect(const Scene& scene, WaitGraph& graph) {
  std::map<int, std::size_t> node_of;
  for (std::size_t node = 0; node < graph.nodes.size(); ++node) {
    for (const int rank : graph.nodes[node].ranks) node_of[rank] = node;
  }
  std::set<std::pair<std::size_t, const Need*>> followed;
  std::map<std::pair<GroupKey, std::uint64_t>, std::pair<std::size_t, Terms>> first_to_meet;
  for (std::size_t node = 0; node < graph.nodes.size(); ++node) {
    for (const int rank : graph.nodes[node].ranks) {
      const Wait* wait = scene.wait_of(rank);
      if (wait == nullptr || !followed.emplace(node, wait->need.get()).second) continue;
      for (const int absent : wait->need->absent) graph.edges.insert({node, node_of.at(absent)});

      const Operation& op = *wait->operation;
      const Group* group = scene.job.group(op.group);
      if (group == nullptr || !is_collective(op.kind) || op.position == kNoPosition) continue;
      const auto terms = terms_of(op, group->members->size());
      if (!terms) continue;
      const auto& [other, theirs] =
          first_to_meet.try_emplace({op.group, op.position}, node, *terms).first->second;
      if (theirs != *terms) graph.edges.insert({node, other, true});
    }
  }
}

}  // namespace

WaitGraph lay_out_wait_graph(const Scene& scene) {
  if (scene.waits().empty()) return {};
  const Depths depths = find_depths(scene);
  WaitGraph graph{fold(scene, depths, false)};
  if (is_crowded(graph.nodes)) graph.nodes = pool(fold(scene, depths, true));
  connect(scene, graph);
  // What the analyzer does not call a mismatch, as beside a CUDA graph, is not drawn as one.
  if (scene.finding == nullptr || scene.finding->kind != FindingKind::collective_mismatch)
    std::erase_if(graph.edges, [](const WaitGraph::Edge& edge) { return edge.mismatch; });
  return graph;
}

}  // namespace doctor::page
