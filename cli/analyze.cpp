#include "analyzer/analyze.hpp"

#include <CLI/CLI.hpp>
#include <memory>

#include "analyzer/report/json.hpp"
#include "analyzer/report/text.hpp"
#include "cli/evidence.hpp"
#include "cli/verb.hpp"
#include "monitor/descriptor.hpp"

namespace doctor {
namespace {

constexpr int kUnusableInput = 2;

struct Flags {
  std::vector<std::string> paths;
  bool json = false;
};

int exit_status_of(Verdict verdict) {
  if (verdict == Verdict::inconclusive) return 3;
  return verdict == Verdict::faulty ? 1 : 0;
}

int analyze_paths(const Flags& flags) {
  const auto [evidence, earlier, folder] = load_evidence(flags.paths);
  const Report report = analyze(evidence, earlier);
  if (!write_all(STDOUT_FILENO, flags.json ? report_json(report, folder) : report_text(report, folder))) {
    throw std::system_error(errno, std::generic_category(), "cannot write the report");
  }
  return exit_status_of(report.verdict);
}

}  // namespace

Verb add_analyze(CLI::App& app) {
  auto flags = std::make_shared<Flags>();
  CLI::App* verb = app.add_subcommand("analyze", "Diagnose a run from its saved evidence");
  verb->add_flag("--json", flags->json, "Print the report as JSON");
  verb->add_option("PATH", flags->paths, "A run's folder, or a folder of runs, of which the newest is taken")
      ->required();
  verb->footer(
      "Exits with 0 for healthy, 1 for faulty, 2 for unusable input and 3 for inconclusive.\n\n"
      "Example:\n  nccl-doctor analyze dumps/");
  return {verb, kUnusableInput, [flags] { return analyze_paths(*flags); }};
}

}  // namespace doctor
