#include "analyzer/analyze.hpp"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <memory>

#include "analyzer/report/json.hpp"
#include "cli/verb.hpp"
#include "monitor/abandoned.hpp"
#include "monitor/ring_folder.hpp"
#include "monitor/say.hpp"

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
  const auto dumps = find_dumps({flags.paths.begin(), flags.paths.end()});
  const std::string folder = dumps.front();
  if (dumps.size() > 1) say(fmt::format("found {} runs; this is the newest, {}.", dumps.size(), folder));

  Dump dump(folder);
  const FolderState rings = dump.finished() ? FolderState::gone : state_of(dump.run().rings);
  if (rings == FolderState::abandoned) add_abandoned_rings(dump);
  const Report report = analyze(dump.take_evidence(rings == FolderState::monitored), dump.run().findings);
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
