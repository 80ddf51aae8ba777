#include "monitor/outlets/outlets.hpp"

#include "analyzer/read/own_json.hpp"
#include "analyzer/report/json.hpp"
#include "monitor/say.hpp"

namespace doctor {
namespace {

// As the job's reporting monitor saved it.
std::optional<Finding> saved_error(const std::filesystem::path& out) {
  try {
    const Json report = read_own_json(out / "report.json");
    if (report.at("verdict") == "faulty") return finding_from_json(report.at("findings").at(0));
  } catch (const std::exception&) {
    return std::nullopt;  // a job with no finding has no report until its last monitor ends
  }
  return std::nullopt;
}

// They would otherwise show only with the fault, when nobody is looking.
void warn_of_mistakes(const OutletOptions& options) {
  const std::string program = options.on_finding.substr(0, options.on_finding.find(' '));
  const bool is_plain_path = program.find('/') != std::string::npos && shell_word(program) == program &&
                             program.find('=') == std::string::npos;
  if (is_plain_path && access(program.c_str(), X_OK) != 0)
    say("--on-finding names " + program + ", which cannot be run now. The job starts all the same.");
  if (options.warnings_too && options.on_finding.empty())
    say("--alert-on does nothing without --on-finding.");
}

}  // namespace

Outlets::Outlets(const OutletOptions& options, Children& children)
    : warnings_too_(options.warnings_too),
      command_(options.on_finding, children),
      metrics_(options.prometheus),
      termination_(options.termination_log) {
  warn_of_mistakes(options);
}

// What has been printed has settled. It is news again if it gets worse, names others, or ends and comes back.
const Finding* Outlets::take_news(const Watch& watch, const Report& report, bool is_last) {
  const std::set<std::string> told = watch.told();
  decltype(passed_on_) still_open;
  // One that has lapsed for a moment is not in the report, but has not been withdrawn.
  std::ranges::set_intersection(passed_on_, told, std::inserter(still_open, still_open.end()));
  const Finding* news = nullptr;
  for (const Finding& finding : report.findings) {
    if (finding.resolved || (finding.severity == Severity::warning && !warnings_too_)) continue;
    if (!is_last && !told.contains(name_when_told(finding))) continue;
    const std::string name = name_with_severity(finding);
    if (news == nullptr && !passed_on_.contains(name)) news = &finding;
    still_open.insert(name);
  }
  passed_on_ = std::move(still_open);
  return news;
}

void Outlets::follow(const Watch& watch, bool is_last) {
  const RunView run = watch.view();
  const Report* report = watch.report_of_job();
  if (report == nullptr) passed_on_ = watch.handed_over();
  const Finding* news = report != nullptr ? take_news(watch, *report, is_last) : nullptr;
  metrics_.update(run, report, news != nullptr || is_last);
  // Before the command, which may have the container killed.
  if (report != nullptr && (news != nullptr || is_last || report->verdict != Verdict::faulty)) {
    termination_.set(report->verdict == Verdict::faulty ? &report->findings[0] : nullptr, run.out);
  } else if (const auto error = is_last && termination_.is_wanted() ? saved_error(run.out) : std::nullopt) {
    termination_.set(&*error, run.out);
  }
  if (news != nullptr) command_.start(*news, *report, run.out);
  command_.reap();
}

}  // namespace doctor
