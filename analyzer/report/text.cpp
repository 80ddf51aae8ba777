#include "analyzer/report/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <span>

#include "analyzer/report/tables.hpp"
#include "analyzer/safe_text.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

void add_finding(const Finding& finding, const Sources& sources, bool several_jobs, Lines& lines) {
  if (!lines.empty()) lines.emplace_back();
  const std::string job = several_jobs ? fmt::format(" in job {}", finding.job + 1) : "";
  lines.push_back(fmt::format("nccl-doctor: {}{}. {}", title_of(finding), job, finding.headline));
  lines.emplace_back();
  for (const Lines& table : {sides_table(finding.sides), source_table(finding, sources),
                             diff_table(finding.diff), stacks_table(finding.stacks)}) {
    lines.insert(lines.end(), table.begin(), table.end());
    if (!table.empty()) lines.emplace_back();
  }
  lines.push_back(finding.summary);
  for (const std::string& clue : finding.clues) lines.push_back("  - " + clue);
  lines.push_back("Fix: " + finding.advice);
  if (finding.severity == Severity::error) lines.push_back("Retry: " + retry_advice(finding.retry));
}

std::string healthy_line(const Report& report, bool but_slow) {
  std::uint64_t steps = 0;
  std::uint64_t operations = 0;
  std::set<std::string> tracers;
  for (const RankSummary& rank : report.ranks) {
    steps = std::max(steps, rank.steps);
    operations += rank.operations;
    if (rank.identity && rank.identity->in_hindsight()) return "nccl-doctor: healthy.";
    if (rank.identity && rank.identity->joined()) tracers.insert(rank.identity->tracer);
  }
  const auto count = [](std::uint64_t n, std::string_view noun) {
    return fmt::format("{} {}{}", n, noun, n == 1 ? "" : "s");
  };
  return fmt::format("nccl-doctor: {}healthy{}. Traced {}, {} and {} ({} tracer).",
                     but_slow ? "otherwise " : "", report.running ? " so far" : "",
                     count(report.ranks.size(), "rank"), count(steps, "step"), count(operations, "operation"),
                     fmt::join(tracers, " and "));
}

std::string next_command(const Finding* first, const std::string& dump_folder) {
  if (first != nullptr && !first->next_command.empty()) return first->next_command;
  std::optional<Frame> place = first != nullptr ? first->location : std::nullopt;
  // Without its stack, we know only that a missing rank got stuck somewhere after its own last line.
  if (first != nullptr && first->kind == FindingKind::missing_rank && first->stacks.empty() &&
      !first->sides.empty() && first->sides[0].location)
    place = first->sides[0].location;
  if (place && !place->file.starts_with('<'))
    return fmt::format("less -N +{} {}", place->line, shell_path(place->file));
  return dump_folder.empty() ? "" : "nccl-doctor analyze --json " + shell_path(dump_folder);
}

std::string resolution_of(const Finding& finding) {
  if (finding.kind == FindingKind::straggler)
    return ranks_that(finding.culprit_ranks, "is no longer late.", "are no longer late.");
  if (finding.kind == FindingKind::replica_drift)
    return "The copies that had drifted apart have been averaged, or put back.";
  if (finding.kind == FindingKind::no_learning) return "The optimizer's parameters now get gradients.";
  if (finding.effect == Effect::crash || finding.certainty == Certainty::proven) {
    return "The job was restarted after this: " + finding.headline;
  }
  const std::string whom = finding.culprit_ranks.empty() ? "" : " for " + name_ranks(finding.culprit_ranks);
  return fmt::format("The wait{} ended after {}, and the job went on.", whom,
                     in_seconds(finding.blocked_for));
}

}  // namespace

std::string title_of(const Finding& finding) {
  const char* certainty = finding.certainty == Certainty::proven ? "proven" : "suspected";
  if (finding.kind == FindingKind::straggler) return "SLOW RANK";
  if (finding.kind == FindingKind::replica_drift) return fmt::format("REPLICA DRIFT ({})", certainty);
  if (finding.kind == FindingKind::no_learning) return fmt::format("NO LEARNING ({})", certainty);
  if (finding.effect == Effect::wrong_data) return "WRONG DATA (proven)";
  if (finding.effect == Effect::crash) return fmt::format("CRASH ({})", certainty);
  const char* title = finding.effect == Effect::hang ? "HANG" : "STALL";
  if (!finding.step && finding.blocked_for == Duration{}) return fmt::format("{} ({})", title, certainty);
  return fmt::format("{} ({}; no progress for {})", title, certainty, in_seconds(finding.blocked_for));
}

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
    add_finding(finding, report.sources, several_jobs, lines);
    if (first == nullptr) first = &finding;
  }
  if (report.verdict == Verdict::healthy) {
    lines.push_back(healthy_line(report, first != nullptr));
  } else if (first == nullptr) {
    lines.emplace_back("nccl-doctor: inconclusive.");
  }
  if (resolved.size() > 1) {
    resolved = {fmt::format("{} There {} {} such before.", resolved[0], resolved.size() == 2 ? "was" : "were",
                            resolved.size() - 1)};
  }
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

std::string retry_advice(Retry retry) {
  if (retry == Retry::futile) return "Will not help. This is a mistake in the job, and it will come back.";
  if (retry == Retry::may_help) return "May help. This looks like an accident, which need not happen again.";
  return "The evidence does not show whether it would help.";
}

std::string brief_text(const Finding& finding) {
  Lines lines{fmt::format("nccl-doctor: {}. {}", title_of(finding), finding.headline), finding.summary};
  if (finding.location)
    lines.push_back(fmt::format("At {}:{}", finding.location->file, finding.location->line));
  lines.push_back("Fix: " + finding.advice);
  if (finding.severity == Severity::error) lines.push_back("Retry: " + retry_advice(finding.retry));
  std::string text;
  for (const std::string& line : lines) text += printable(line) + '\n';
  return text;
}

std::string resolution_text(const Finding& finding) {
  return "nccl-doctor: resolved. " + printable(resolution_of(finding)) + '\n';
}

}  // namespace doctor
