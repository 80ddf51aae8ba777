// Folds the wait graph into a few boxes, in layers by their distance from the cause.
//
// Ranks that are held by one operation share a box. If that leaves too many, so do ranks that are held by
// like operations at the same distance, as the rows of a mesh are. What is still too many is pooled.
#pragma once

#include "analyzer/report/page/scene.hpp"

namespace doctor::page {

struct WaitGraph {
  static constexpr int kDeepest = 3;

  struct Node {
    std::vector<int> ranks;
    int depth = 0;         // 0 for the culprits, and for others that are awaited and wait for nobody
    bool pooled = false;   // its ranks have nothing in common
    bool one_wait = true;  // they are all held by the same operation
  };
  struct Edge {
    std::size_t from = 0;
    std::size_t to = 0;
    bool mismatch = false;  // neither lacks the other: they met in operations that do not fit
    auto operator<=>(const Edge&) const = default;
  };

  std::vector<Node> nodes;  // by depth
  std::set<Edge> edges;
};

WaitGraph lay_out_wait_graph(const Scene& scene);

}  // namespace doctor::page
