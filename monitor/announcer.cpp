#include "monitor/announcer.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "analyzer/report/text.hpp"
#include "analyzer/thresholds.hpp"

namespace doctor {
namespace {

// When a rank stirs, as one that has left does when it exits, a proof lapses until the second look.
constexpr Duration kProofMayLapse = 4 * kSecondLook;

// The first view of a fault is often incomplete, as other ranks are still arriving or dying.
bool has_settled(const Finding& finding, Duration known_for) {
  constexpr std::chrono::seconds kCrashSettles{5};
  if (finding.effect == Effect::crash) return known_for >= kCrashSettles;
  return finding.certainty == Certainty::suspected || std::max(known_for, finding.blocked_for) >= kSecondLook;
}

bool says_more(const Finding& finding, const Finding& told) {
  // A fault that comes back is news. A rank that is late now and then is told of once.
  if (told.resolved && finding.effect != Effect::slowdown) return true;
  const bool shows_more =
      !finding.stacks.empty() && (told.stacks.empty() || (told.pattern.empty() && !finding.pattern.empty()));
  return finding.culprit_ranks != told.culprit_ranks || finding.severity != told.severity ||
         finding.certainty != told.certainty || shows_more || (told.clues.empty() && !finding.clues.empty());
}

// Such a report reads like that of a hang, and may be of a checkpoint.
bool only_warns_of_stall(const Report& report) {
  return report.verdict != Verdict::faulty &&
         std::ranges::any_of(report.findings, [](const Finding& finding) {
           return !finding.resolved && finding.effect == Effect::stall;
         });
}

}  // namespace

std::string name_when_told(const Finding& finding) {
  return fmt::format("{} {} {}", finding.job, finding.key, finding.culprit_ranks);
}

std::string name_with_severity(const Finding& finding) {
  return name_when_told(finding) + (finding.severity == Severity::error ? " error" : "");
}

std::string Announcer::news(const Report& report, const std::string& dump_folder, Time now) {
  std::string text;
  bool worth_a_report = false;
  std::map<std::pair<int, std::string>, Known> still_known;
  for (const Finding& finding : report.findings) {
    const std::pair key(finding.job, finding.key);
    Known known = known_.try_emplace(key, Known{now}).first->second;
    told_elsewhere_.erase(name_when_told(finding) + " error");
    if (told_elsewhere_.erase(name_when_told(finding)) != 0 && !finding.resolved) known.told = finding;
    if (finding.resolved) {
      if (!known.told || !known.told->resolved) text += resolution_text(finding);
      known.told = finding;
    } else if (has_settled(finding, now - known.first_seen) &&
               (!known.told || says_more(finding, *known.told))) {
      worth_a_report = true;
      known.told = finding;
    }
    known.gone_since.reset();
    still_known.emplace(key, std::move(known));
  }
  // A finding that was printed and has gone, with nothing in its place, must be taken back.
  bool withdrawn = false;
  for (auto& [key, known] : known_) {
    if (!known.told || known.told->resolved || still_known.contains(key)) continue;
    known.gone_since = known.gone_since.value_or(now);
    if (known.told->certainty == Certainty::proven && report.verdict != Verdict::faulty &&
        now - *known.gone_since < kProofMayLapse) {
      still_known.emplace(key, std::move(known));
    } else {
      withdrawn = true;
    }
  }
  if (withdrawn && report.verdict == Verdict::healthy)
    text += "nccl-doctor: resolved. The job has gone on.\n";
  known_ = std::move(still_known);
  if (!worth_a_report) return text;
  text += '\n' + report_text(report, dump_folder);
  if (only_warns_of_stall(report))
    text += "This is a warning, and the job may yet go on. It becomes an error at --stall-timeout.\n";
  return text + '\n';
}

std::set<std::string> Announcer::told() const {
  std::set<std::string> names = told_elsewhere_;
  for (const Known& known : known_ | std::views::values) {
    if (known.told && !known.told->resolved)
      names.insert({name_when_told(*known.told), name_with_severity(*known.told)});
  }
  return names;
}

bool Announcer::has_told(const Report& report) const {
  const std::set<std::string> names = told();
  auto open = report.findings | std::views::filter([](const Finding& finding) { return !finding.resolved; });
  return report.verdict != Verdict::healthy && !open.empty() &&
         std::ranges::all_of(open,
                             [&](const Finding& finding) { return names.contains(name_when_told(finding)); });
}

void Announcer::note_told(const Report& report) {
  for (const Finding& finding : report.findings) known_[{finding.job, finding.key}].told = finding;
}

std::string last_report_text(const Report& report, const std::string& dump_folder) {
  return (report.verdict == Verdict::faulty ? "\n" : "") + report_text(report, dump_folder);
}

}  // namespace doctor
