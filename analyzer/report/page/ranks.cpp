// All of a job's ranks: a map in which each has a square, and a table of those that are alike.
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "analyzer/report/page/sections.hpp"
#include "analyzer/words.hpp"

namespace doctor::page {
namespace {

constexpr int kFewestMapped = 17;
constexpr std::size_t kMostRows = 16;
constexpr std::size_t kMostHosts = 3;
constexpr std::size_t kMostRinged = 8;

// Neighbours in one role are one stroke, so the map grows only with the number of changes.
Markup map_of(const Scene& scene) {
  constexpr int kWidth = 1024;
  constexpr int kMargin = 48;
  const int size = scene.job.size;
  const int across = size <= 256 ? 64 : size <= 8192 ? 128 : 256;
  const int side = kWidth / across;
  const int lines = (size + across - 1) / across;
  std::map<Role, Markup> strokes;
  for (int first = 0, end = 1; first < size; first = end++) {
    while (end < size && end % across != 0 && scene.role_of(end) == scene.role_of(first)) ++end;
    strokes[scene.role_of(first)].add("M{} {}h{}", first % across * side,
                                      (first / across * side) + (side / 2), (end - first) * side);
  }
  Markup drawing;
  Markup keys;
  for (const auto& [role, path] : strokes) {
    drawing.add(R"(<path class="{}" stroke-width="{}" stroke-dasharray="{} 1" d="{}"/>)", name_of(role),
                side - 1, side - 1, path);
    keys.add(R"(<span><i class="{}"></i>{}</span>)", name_of(role), name_of(role));
  }
  for (int line = 0; line < lines; line += 32 / side)
    drawing.add(R"(<text x="-12" y="{}">{}</text>)", (line * side) + (side / 2) + 4, line * across);
  if (scene.finding != nullptr && scene.finding->culprit_ranks.size() <= kMostRinged) {
    for (const int rank : scene.finding->culprit_ranks) {
      drawing.add(R"(<circle cx="{}" cy="{}" r="{}"><title>rank {}</title></circle>)",
                  (rank % across * side) + (side / 2), (rank / across * side) + (side / 2), (side / 2) + 7,
                  rank);
    }
  }
  return Markup(
      R"(<div class="scroll"><svg class="map" width="{}" height="{}"><g transform="translate({} 10) ">)"
      R"({}</g></svg></div><p class="legend">{}<span>{} ranks to a line</span></p>)",
      kWidth + kMargin + 10, (lines * side) + 20, kMargin, drawing, keys, across);
}

std::string hosts_of(const Job& job, const std::vector<int>& ranks) {
  std::set<std::string_view> hosts;
  for (const int number : ranks) {
    if (const Rank* rank = job.rank(number); rank != nullptr && !rank->identity.host.empty())
      hosts.insert(rank->identity.host);
  }
  if (hosts.size() > kMostHosts) return fmt::format("{} hosts", hosts.size());
  std::string text = fmt::to_string(fmt::join(hosts, ", "));
  const Rank* only = ranks.size() == 1 ? job.rank(ranks[0]) : nullptr;
  if (only != nullptr && only->identity.pid > 0)
    text += fmt::format("{}pid {}", text.empty() ? "" : ", ", only->identity.pid);
  return text;
}

Markup table_of(const Scene& scene) {
  std::map<std::tuple<Role, std::uint64_t, std::string>, std::vector<int>> alike;
  bool has_steps = false;
  for (int number = 0; number < scene.job.size; ++number) {
    const Rank* rank = scene.job.rank(number);
    const std::uint64_t steps = rank != nullptr ? rank->steps : 0;
    has_steps = has_steps || steps > 0;
    const std::string state = scene.state_of(number);
    alike[{scene.role_of(number), steps, rank != nullptr && rank->ended ? describe_process(*rank) : state}]
        .push_back(number);
  }
  Markup rows("<tr><td></td><th>state</th>{}<th>where</th></tr>\n",
              has_steps ? Markup("<th>steps</th>") : Markup());
  for (const auto& [key, ranks] : alike | std::views::take(kMostRows)) {
    const auto& [role, steps, state] = key;
    rows.add(R"(<tr><th class="who {}">{}</th><td>{}</td>{}<td>{}</td></tr>)", name_of(role),
             ranks_label(ranks), state, has_steps ? Markup("<td>{}</td>", steps) : Markup(),
             hosts_of(scene.job, ranks));
  }
  Markup table(R"(<table class="list">{}</table>)", rows);
  if (alike.size() > kMostRows)
    table.add(R"(<p class="more">{} more rows are in the JSON report.</p>)", alike.size() - kMostRows);
  return table;
}

}  // namespace

Markup ranks_label(const std::vector<int>& ranks) {
  constexpr std::size_t kCountable = 8;
  const std::string names = name_ranks(ranks);
  if (ranks.size() <= kCountable) return Markup(R"(<b class="ranks" title="{}">{}</b>)", names, names);
  return Markup(R"(<b class="ranks" title="{}">{} ranks <span>{}</span></b>)", names, ranks.size(),
                names.substr(names.find(' ') + 1));
}

Markup ranks_section(const Scene& scene) {
  Markup body = scene.job.size >= kFewestMapped ? map_of(scene) : Markup();
  body += table_of(scene);
  return section("Ranks", fmt::format("{} in the job.", scene.job.size), body);
}

}  // namespace doctor::page
