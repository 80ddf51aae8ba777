#include "analyzer/report/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <span>

#include "analyzer/words.hpp"

namespace doctor {
namespace {

constexpr std::size_t kMaxSides = 8;
constexpr std::size_t kWidestAligned = 64;

std::string shell_word(const std::string& text) {
  const bool plain = std::ranges::all_of(text, [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-./+=:,@").find(static_cast<char>(c)) != std::string_view::npos;
  });
  std::string word = text.starts_with('-') || text.starts_with('+') ? "./" : "";
  for (const char c : text) word += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return plain ? word : '\'' + word + '\'';
}

std::string title_of(const Finding& finding) {
  if (finding.effect == Effect::wrong_data) return "WRONG DATA (proven)";
  const char* certainty = finding.certainty == Certainty::proven ? "proven" : "suspected";
  if (finding.effect == Effect::crash) return fmt::format("CRASH ({})", certainty);
  return fmt::format("{} ({}; no progress for {})", finding.effect == Effect::hang ? "HANG" : "STALL",
                     certainty, in_seconds(finding.blocked_for));
}

std::string place_of(const std::optional<Frame>& frame) {
  if (!frame) return "";
  return fmt::format("{}:{} in {}", std::filesystem::path(frame->file).filename().string(), frame->line,
                     frame->function);
}

void add_sides(const Finding& finding, std::vector<std::string>& lines) {
  const std::span shown(finding.sides.data(), std::min(finding.sides.size(), kMaxSides));
  std::size_t ranks_width = 0;
  std::size_t doing_width = 0;
  for (const Side& side : shown) {
    ranks_width = std::max(ranks_width, name_ranks(side.ranks).size());
    if (side.doing.size() <= kWidestAligned) doing_width = std::max(doing_width, side.doing.size());
  }
  for (const Side& side : shown) {
    lines.push_back(fmt::format("  {:{}}  {:{}}  {}", name_ranks(side.ranks), ranks_width, side.doing,
                                doing_width, place_of(side.location)));
  }
  std::vector<int> rest;
  for (std::size_t i = shown.size(); i < finding.sides.size(); ++i) {
    rest.insert(rest.end(), finding.sides[i].ranks.begin(), finding.sides[i].ranks.end());
  }
  if (!rest.empty()) lines.push_back(fmt::format("  and {}, listed in the JSON report", name_ranks(rest)));
}

void add_finding(const Finding& finding, bool several_jobs, std::vector<std::string>& lines) {
  if (!lines.empty()) lines.emplace_back();
  const std::string job = several_jobs ? fmt::format(" in job {}", finding.job + 1) : "";
  lines.push_back(fmt::format("nccl-doctor: {}{}. {}", title_of(finding), job, finding.headline));
  lines.emplace_back();
  add_sides(finding, lines);
  lines.emplace_back();
  lines.push_back(finding.summary);
  lines.push_back("Fix: " + finding.advice);
}

std::string healthy_line(const Report& report) {
  std::uint64_t steps = 0;
  std::uint64_t operations = 0;
  std::set<std::string> tracers;
  for (const RankSummary& rank : report.ranks) {
    steps = std::max(steps, rank.steps);
    operations += rank.operations;
    if (rank.identity && rank.identity->joined()) tracers.insert(rank.identity->tracer);
  }
  const auto count = [](std::uint64_t n, std::string_view noun) {
    return fmt::format("{} {}{}", n, noun, n == 1 ? "" : "s");
  };
  return fmt::format("nccl-doctor: healthy{}. Traced {}, {} and {} ({} tracer).",
                     report.running ? " so far" : "", count(report.ranks.size(), "rank"),
                     count(steps, "step"), count(operations, "operation"), fmt::join(tracers, " and "));
}

std::string next_command(const Finding* first, const std::string& dump_folder) {
  if (first != nullptr && !first->next_command.empty()) return first->next_command;
  std::optional<Frame> place = first != nullptr ? first->location : std::nullopt;
  // A missing rank got stuck somewhere after its own last line.
  if (first != nullptr && first->kind == FindingKind::missing_rank && !first->sides.empty() &&
      first->sides[0].location)
    place = first->sides[0].location;
  if (place && !place->file.starts_with('<'))
    return fmt::format("less -N +{} {}", place->line, shell_word(place->file));
  return dump_folder.empty() ? "" : "nccl-doctor analyze --json " + shell_word(dump_folder);
}

std::string resolution_of(const Finding& finding) {
  if (finding.effect == Effect::crash || finding.certainty == Certainty::proven) {
    return "The job was restarted after this: " + finding.headline;
  }
  const std::string whom = finding.culprit_ranks.empty() ? "" : " for " + name_ranks(finding.culprit_ranks);
  return fmt::format("The wait{} ended after {}, and the job went on.", whom,
                     in_seconds(finding.blocked_for));
}

}  // namespace

std::string report_text(const Report& report, const std::string& dump_folder) {
  std::vector<std::string> lines;
  std::vector<std::string> resolved;
  const Finding* first = nullptr;
  const bool several_jobs = !report.ranks.empty() && report.ranks.back().job > 0;
  for (const Finding& finding : report.findings) {
    if (finding.resolved) {
      resolved.push_back(resolution_of(finding));
      continue;
    }
    add_finding(finding, several_jobs, lines);
    if (first == nullptr) first = &finding;
  }
  if (first == nullptr)
    lines.push_back(report.verdict == Verdict::healthy ? healthy_line(report) : "nccl-doctor: inconclusive.");
  if (resolved.size() > 1)
    resolved = {fmt::format("{} There were {} such before.", resolved[0], resolved.size() - 1)};
  for (const auto& more : {report.gaps, resolved, report.notes})
    lines.insert(lines.end(), more.begin(), more.end());

  const std::string next = report.verdict != Verdict::healthy ? next_command(first, dump_folder) : "";
  if (!dump_folder.empty()) lines.push_back("Evidence: " + dump_folder);
  if (!next.empty()) lines.push_back("Next: " + next);

  std::string text;
  for (const std::string& line : lines)
    text += printable(line.substr(0, line.find_last_not_of(' ') + 1)) + '\n';
  return text;
}

std::string resolution_text(const Finding& finding) {
  return "nccl-doctor: resolved. " + printable(resolution_of(finding)) + '\n';
}

std::string printable(std::string_view text) {
  std::string safe;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const bool c1_control =
        byte == 0xc2 && i + 1 < text.size() && static_cast<unsigned char>(text[i + 1]) < 0xa0;
    i += c1_control ? 1 : 0;
    safe += byte < 0x20 || byte == 0x7f || c1_control ? '?' : static_cast<char>(byte);
  }
  return safe;
}

}  // namespace doctor
