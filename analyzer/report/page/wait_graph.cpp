#include <algorithm>
#include <array>

#include "analyzer/report/page/sections.hpp"
#include "analyzer/report/page/wait_graph_layout.hpp"
#include "analyzer/words.hpp"

namespace doctor::page {
namespace {

constexpr int kFullWidth = 1120;
constexpr int kWidestBox = 380;
constexpr int kBoxHeight = 92;
constexpr int kGutter = 84;  // between layers
constexpr int kSpacing = 14;
constexpr int kLoop = 36;  // how far an edge within a layer swings out

struct Box {
  int left = 0;
  int right = 0;
  int top = 0;
  int depth = 0;

  [[nodiscard]] int middle() const { return top + (kBoxHeight / 2); }
};

// The cause is on the right, so that most arrows run the way that one reads.
std::vector<Box> place(const std::vector<WaitGraph::Node>& nodes) {
  std::array<int, WaitGraph::kDeepest + 1> counts{};
  for (const WaitGraph::Node& node : nodes) ++counts[node.depth];
  const int deepest = nodes.back().depth;
  const int width = std::min(kWidestBox, (kFullWidth - kLoop - (deepest * kGutter)) / (deepest + 1));
  const int tallest = std::ranges::max(counts);
  std::array<int, WaitGraph::kDeepest + 1> placed{};
  std::vector<Box> boxes;
  for (const WaitGraph::Node& node : nodes) {
    const int left = (deepest - node.depth) * (width + kGutter);
    const int half_rows = tallest - counts[node.depth] + (2 * placed[node.depth]++);
    boxes.push_back({left, left + width, half_rows * (kBoxHeight + kSpacing) / 2, node.depth});
  }
  return boxes;
}

// Arrows that point back lie lower than those that point on, so that the two of a cycle stay apart.
// `floor` is below every box, and is moved down if the edge needs to pass there.
Markup edge_between(const Box& from, const Box& to, bool mismatch, int& floor) {
  const bool onward = from.depth == to.depth ? from.top < to.top : from.depth > to.depth;
  const int shift = mismatch ? 0 : onward ? -16 : 16;
  const int x1 = from.depth < to.depth ? from.left : from.right;
  const int x2 = from.depth > to.depth ? to.left : to.right;
  const int y1 = from.middle() + shift;
  const int y2 = to.middle() + (&from == &to ? -shift : shift);
  int x = (x1 + x2) / 2;
  std::string path;
  if (from.depth == to.depth) {
    const int out = x1 + kLoop + (onward ? 8 : -4);
    path = fmt::format("M{} {}C{} {} {} {} {} {}", x1, y1, out, y1, out, y2, x2, y2);
    x = x1 + (kLoop * 2 / 3);
  } else if (std::abs(from.depth - to.depth) == 1) {
    path = fmt::format("M{} {}C{} {} {} {} {} {}", x1, y1, x, y1, x, y2, x2, y2);
  } else {
    const int out = onward ? kGutter / 3 : -kGutter / 3;
    floor += kSpacing;
    path = fmt::format("M{} {}h{}V{}H{}V{}H{}", x1, y1, out, floor, x2 - out, y2, x2);
  }
  if (!mismatch) return Markup(R"(<path class="waits" d="{}"/>)", path);
  return Markup(R"(<path class="mismatch" d="{}"/><text x="{}" y="{}">&ne;</text>)", path, x,
                ((y1 + y2) / 2) + 8);
}

Markup box_of(const Scene& scene, const WaitGraph::Node& node, const Box& box) {
  const int first = node.ranks[0];
  const Wait* wait = scene.wait_of(first);
  std::string doing = scene.state_of(first);
  std::string place;
  if (node.pooled) {
    doing = "in various states";
  } else if (wait != nullptr) {
    const Operation& op = *wait->operation;
    doing = (wait->failed ? "gave up in " : "in ") + describe(scene.job, op);
    doing += describe_device_state(*scene.job.rank(first), op);
    if (!node.one_wait) doing = fmt::format("each like rank {}, {}", first, doing);
    if (const auto location = location_of(op.stack)) place = name_frame(*location);
  } else {
    if (scene.job.rank(first) != nullptr) place = "waits for no other rank";
  }
  return Markup(R"(<foreignObject x="{}" y="{}" width="{}" height="{}"><div class="box {}" title="{}">)"
                "{}<p>{}</p><small>{}</small></div></foreignObject>\n",
                box.left, box.top, box.right - box.left, kBoxHeight, name_of(scene.role_of(first)), doing,
                ranks_label(node.ranks), doing, place);
}

}  // namespace

Markup wait_graph_section(const Scene& scene) {
  const WaitGraph graph = lay_out_wait_graph(scene);
  if (graph.edges.empty()) return {};
  const std::vector<Box> boxes = place(graph.nodes);
  Markup drawing;
  int floor = std::ranges::max(boxes, {}, &Box::top).top + kBoxHeight;
  for (const WaitGraph::Edge& edge : graph.edges)
    drawing += edge_between(boxes[edge.from], boxes[edge.to], edge.mismatch, floor);
  for (std::size_t node = 0; node < boxes.size(); ++node)
    drawing += box_of(scene, graph.nodes[node], boxes[node]);

  std::string caption;
  if (!std::ranges::all_of(graph.edges, &WaitGraph::Edge::mismatch))
    caption = "An arrow points from ranks that are held to those that have not done their part. ";
  if (std::ranges::any_of(graph.edges, &WaitGraph::Edge::mismatch))
    caption += "A dashed line joins ranks that met in operations that do not fit.";
  return section(
      "Who waits for whom", caption,
      Markup(R"(<div class="scroll"><svg class="graph" width="{}" height="{}">)"
             R"(<marker id="tip" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6")"
             R"( orient="auto"><path d="M0 0L8 4L0 8z"/></marker>{}</svg></div>)",
             boxes[0].right + kLoop, floor + 2, drawing));
}

}  // namespace doctor::page
