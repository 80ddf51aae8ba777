// Every rank's stack in one tree, from the outermost call in. It branches where the ranks part.
#include <algorithm>
#include <ranges>
#include <span>

#include "analyzer/frames.hpp"
#include "analyzer/hash.hpp"
#include "analyzer/report/page/sections.hpp"
#include "analyzer/words.hpp"

namespace doctor::page {
namespace {

constexpr std::size_t kMostStacks = 12;

struct Path {
  std::vector<int> ranks;
  std::string thread;         // empty for the one that trains
  std::vector<Frame> frames;  // outermost first
  std::string state;
};

// A rank that was not inspected has the stack on record for the operation that holds it, or for its
// exception.
void add_recorded(const Scene& scene, const std::set<int>& inspected, std::vector<Path>& paths) {
  std::map<std::uint64_t, std::size_t> known;
  for (const auto& [number, rank] : scene.job.ranks) {
    const Wait* wait = scene.wait_of(number);
    if (inspected.contains(number) || (wait == nullptr && !rank->exception)) continue;
    const auto& stack = wait != nullptr ? wait->operation->stack : rank->exception->stack;
    if (!stack || (stack->users.empty() && !stack->caller)) continue;
    std::string state = wait == nullptr ? describe_process(*rank)
                                        : fmt::format("{} in {}", wait->failed ? "gave up" : "waiting",
                                                      name_of(wait->operation->kind));
    const auto [entry, is_new] = known.emplace(hash_of(stack->hash, state), paths.size());
    if (is_new) {
      paths.push_back({.frames = {stack->users.rbegin(), stack->users.rend()}, .state = std::move(state)});
      if (stack->caller) paths.back().frames.push_back(*stack->caller);
    }
    paths[entry->second].ranks.push_back(number);
  }
}

bool has_culprit(const Scene& scene, const std::vector<int>& ranks) {
  return std::ranges::any_of(ranks, [&](int rank) { return scene.role_of(rank) == Role::culprit; });
}

std::vector<Path> find_paths(const Scene& scene) {
  std::vector<Path> paths;
  std::set<int> inspected;
  for (const SharedStack& stack : scene.finding->stacks) {
    Path& path = paths.emplace_back(Path{stack.ranks,
                                         stack.thread == "main thread" ? "" : stack.thread,
                                         {stack.python.rbegin(), stack.python.rend()},
                                         stack.state});
    path.frames.insert(path.frames.end(), stack.native.rbegin(), stack.native.rend());
    inspected.insert(stack.ranks.begin(), stack.ranks.end());
  }
  add_recorded(scene, inspected, paths);
  std::ranges::stable_partition(paths, [&](const Path& path) { return has_culprit(scene, path.ranks); });
  return paths;
}

Markup line_of(const Frame& frame, const Sources& sources) {
  const SourceLine* source = find_source(sources, frame);
  return Markup(R"(<div class="frame{}" title="{}">{}{}</div>)",
                frame.line != 0 && is_users(frame, "") ? "" : " library", frame.file, name_frame(frame),
                source != nullptr ? Markup(" <code>{}</code>", source->text) : Markup());
}

bool go_on_alike(const Path& a, const Path& b, std::size_t depth) {
  if (a.thread != b.thread) return false;
  if (depth < a.frames.size() && depth < b.frames.size()) return a.frames[depth] == b.frames[depth];
  return a.frames.size() == b.frames.size() && a.state == b.state;
}

// `paths` agree in the frames before `depth`.
Markup branches_of(const Scene& scene, const Sources& sources, std::span<Path> paths, std::size_t depth) {
  Markup items;
  while (!paths.empty()) {
    const Path first = paths[0];
    const auto others = std::ranges::stable_partition(
        paths, [&](const Path& path) { return go_on_alike(first, path, depth); });
    const std::span<Path> branch(paths.begin(), others.begin());
    paths = others;

    std::set<int> members;
    for (const Path& path : branch) members.insert(path.ranks.begin(), path.ranks.end());
    const std::vector<int> ranks(members.begin(), members.end());
    const auto all_agree = [&](std::size_t at) {
      return std::ranges::all_of(branch, [&](const Path& path) { return go_on_alike(first, path, at); });
    };
    Markup body;
    std::size_t end = depth;
    for (; end < first.frames.size() && all_agree(end); ++end) body += line_of(first.frames[end], sources);
    body += all_agree(end) ? Markup(R"(<div class="state">{}</div>)", first.state)
                           : branches_of(scene, sources, branch, end);
    const Role role = ranks.empty() ? Role::other : scene.role_of(ranks[0]);
    const bool one_role = std::ranges::all_of(ranks, [&](int rank) { return scene.role_of(rank) == role; });
    items.add(R"(<li class="{}">{} {}{}</li>)", name_of(one_role ? role : Role::other), ranks_label(ranks),
              depth == 0 ? first.thread : "", body);
  }
  return Markup("<ul>{}</ul>\n", items);
}

}  // namespace

Markup stacks_section(const Scene& scene, const Sources& sources) {
  if (scene.finding == nullptr) return {};
  std::vector<Path> paths = find_paths(scene);
  if (paths.empty()) return {};
  const std::size_t shown = std::min(paths.size(), kMostStacks);
  Markup body(R"(<div class="stacks">{}</div>)",
              branches_of(scene, sources, std::span(paths).first(shown), 0));
  if (shown < paths.size())
    body.add(R"(<p class="more">{} more stacks are left out.</p>)", paths.size() - shown);
  return section("Stacks",
                 "Where the ranks were last seen, outermost call first. Calls in common appear once.", body);
}

}  // namespace doctor::page
