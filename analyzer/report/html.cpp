#include "analyzer/report/html.hpp"

#include <algorithm>
#include <ranges>
#include <sstream>
#include <utility>

#include "analyzer/report/page/sections.hpp"
#include "analyzer/report/page/style.hpp"
#include "analyzer/report/text.hpp"

namespace doctor {
namespace {

using page::Markup;

// Should escaping ever fail, the browser still runs and fetches nothing.
constexpr std::string_view kPolicy =
    "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";

std::string title_of(const Report& report) {
  if (!report.findings.empty() && !report.findings[0].resolved) return report.findings[0].headline;
  if (report.verdict != Verdict::healthy) return "The evidence does not show whether the job is healthy.";
  return report.running ? "Nothing is wrong so far." : "Nothing went wrong.";
}

Markup remarks_of(const Report& report) {
  Markup items;
  for (const std::string& gap : report.gaps) items.add("<li>{}</li>", gap);
  for (const Finding& finding : report.findings) {
    if (finding.resolved) items.add("<li>Resolved: {}</li>", finding.headline);
  }
  for (const std::string& note : report.notes) items.add("<li>{}</li>", note);
  return items.empty() ? items : Markup("<ul>{}</ul>", items);
}

Markup as_text(const Report& report, const std::string& place) {
  Markup lines;
  std::istringstream text(report_text(report, place));
  for (std::string line; std::getline(text, line);) lines.add("{}\n", line);
  return Markup("<section><details><summary>The report as text</summary><pre>{}</pre></details></section>\n",
                lines);
}

// A job's pictures follow its first finding. Without a finding, they are of the last job.
Markup body_of(const Evidence& evidence, const Report& report) {
  const std::vector<Job> jobs = find_jobs(evidence);
  Markup body;
  Markup ranks;
  Markup remarks = remarks_of(report);
  const auto draw = [&](int index, const Markup& diff) {
    const page::Scene scene(jobs[index], index, evidence.run, report);
    body.add("{}{}{}{}", timeline_section(scene), wait_graph_section(scene), diff,
             stacks_section(scene, report.sources));
    ranks += ranks_section(scene);
  };
  std::set<int> drawn;
  for (const Finding& finding : report.findings) {
    if (finding.resolved) continue;
    body += page::finding_section(finding, report.sources, jobs.size() > 1);
    body += page::section("Bear in mind", "", std::exchange(remarks, {}));
    if (finding.job >= 0 && finding.job < std::ssize(jobs) && drawn.insert(finding.job).second) {
      draw(finding.job, page::diff_section(finding));
    } else {
      body += page::diff_section(finding);
    }
  }
  if (body.empty()) {
    const bool healthy = report.verdict == Verdict::healthy;
    body.add(R"(<section class="verdict {}"><p class="facts"><b>{}</b></p><h1>{}</h1>{}</section>)",
             healthy ? "healthy" : "warning", healthy ? "healthy" : "inconclusive", title_of(report),
             remarks);
    if (!jobs.empty()) draw(static_cast<int>(jobs.size()) - 1, {});
  }
  return body += ranks;
}

}  // namespace

std::string report_html(const Evidence& evidence, const Report& report, const std::string& place) {
  const Markup head(R"(<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{}">)"
                    R"(<meta name="viewport" content="width=device-width"><title>nccl-doctor: {}</title>)",
                    kPolicy, title_of(report));
  const Markup body("{}{}<footer>nccl-doctor{}{}</footer>", body_of(evidence, report), as_text(report, place),
                    place.empty() ? "" : " · evidence: ", place);
  return fmt::format("{}\n<html lang=\"en\"><head>{}<style>{}</style></head>\n<body>{}</body></html>\n",
                     kPageStart, head.text(), page::kStyle, body.text());
}

}  // namespace doctor
