#include "analyzer/analyze.hpp"

#include <malloc.h>

#include <CLI/CLI.hpp>
#include <memory>

#include "analyzer/report/html.hpp"
#include "analyzer/report/json.hpp"
#include "analyzer/report/perfetto.hpp"
#include "analyzer/report/text.hpp"
#include "cli/evidence.hpp"
#include "cli/output_file.hpp"
#include "cli/verb.hpp"
#include "monitor/colour.hpp"
#include "monitor/descriptor.hpp"

namespace doctor {
namespace {

struct AnalyzeFlags {
  std::vector<std::string> paths;
  bool json = false;
  std::string html;
  std::string perfetto;
};

int exit_status_of(Verdict verdict) {
  if (verdict == Verdict::inconclusive) return 3;
  return verdict == Verdict::faulty ? 1 : 0;
}

int analyze_paths(const AnalyzeFlags& flags) {
  // Otherwise the buffers of each file go back to the kernel, and are faulted in again for the next.
  mallopt(M_TOP_PAD, 16 << 20);
  // Never freed: for a large job, that would be a tenth of the time.
  const auto& [evidence, earlier, folder] = *new Loaded(load_evidence(flags.paths));
  const Report report = analyze(evidence, earlier);
  const bool printed = flags.json ? write_all(STDOUT_FILENO, report_json(report, folder))
                                  : print_report(STDOUT_FILENO, report_text(report, folder));
  if (!printed) throw std::system_error(errno, std::generic_category(), "cannot write the report");
  std::vector<std::string> inputs = flags.paths;
  inputs.push_back(folder);
  const bool page_saved = flags.html.empty() ||
                          save_output(flags.html, report_html(evidence, report, folder), kPageStart, inputs);
  const bool trace_saved =
      flags.perfetto.empty() ||
      save_output(flags.perfetto, report_perfetto(evidence, report), kTraceStart, inputs);
  return page_saved && trace_saved ? exit_status_of(report.verdict) : kUnusableInput;
}

}  // namespace

Verb add_analyze(CLI::App& app) {
  auto flags = std::make_shared<AnalyzeFlags>();
  CLI::App* verb = app.add_subcommand("analyze", "Diagnose a run from its saved evidence");
  verb->add_flag("--json", flags->json, "Print the report as JSON");
  const auto named = [](const std::string& name) {
    return name.empty() || name == "-" ? "needs a file's name" : "";
  };
  verb->add_option("--html", flags->html, "Also write the report as one page that opens offline")
      ->type_name("FILE")
      ->check(named);
  verb->add_option("--perfetto", flags->perfetto, "Also write a trace that Perfetto opens")
      ->type_name("FILE")
      ->check(named);
  verb->add_option("PATH", flags->paths, "Runs' folders, logs or Flight Recorder dumps; - is standard input")
      ->required();
  verb->footer(
      "Exits with 0 for healthy, 1 for faulty, 2 for unusable input and 3 for inconclusive.\n\n"
      "Examples:\n  nccl-doctor analyze dumps/\n  nccl-doctor analyze --html report.html slurm-4711.out");
  return {verb, kUnusableInput, [flags] { return analyze_paths(*flags); }};
}

}  // namespace doctor
