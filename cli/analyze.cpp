#include "analyzer/analyze.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <fstream>
#include <memory>

#include "analyzer/read/dump.hpp"
#include "analyzer/report/html.hpp"
#include "analyzer/report/json.hpp"
#include "analyzer/report/perfetto.hpp"
#include "analyzer/report/text.hpp"
#include "cli/evidence.hpp"
#include "cli/verb.hpp"
#include "monitor/descriptor.hpp"
#include "monitor/dump_folder.hpp"
#include "monitor/say.hpp"

namespace doctor {
namespace {

namespace fs = std::filesystem;

constexpr int kUnusableInput = 2;

struct Flags {
  std::vector<std::string> paths;
  bool json = false;
  std::string html;
  std::string perfetto;
};

int exit_status_of(Verdict verdict) {
  if (verdict == Verdict::inconclusive) return 3;
  return verdict == Verdict::faulty ? 1 : 0;
}

bool is_within(const fs::path& file, const std::vector<std::string>& inputs) {
  return std::ranges::any_of(inputs, [&](const std::string& input) {
    std::error_code error;
    const fs::path whole = fs::canonical(input, error);
    return !error && std::ranges::mismatch(whole, file).in1 == whole.end();
  });
}

// Evidence cannot be made again, and `--html *.log` names a log as the page. So the only file with
// anything in it that is replaced is one that begins as ours do.
void check_replaceable(const fs::path& file, std::string_view start, const std::vector<std::string>& inputs) {
  const bool among_inputs = is_within(file, inputs);
  if (among_inputs && (file.extension() == kTraceExtension || file.filename() == kRunFileName))
    throw std::runtime_error("it would be taken for part of the dump. Choose another name");
  if (!fs::exists(file) || (fs::is_empty(file) && !among_inputs)) return;
  std::string head(start.size(), '\0');
  std::ifstream(file).read(head.data(), std::ssize(head));
  if (head != start)
    throw std::runtime_error("it exists, and this flag did not write it. Remove it, or choose another name");
}

// Returns false, having said why, if it could not.
bool save(const std::string& name, std::string_view content, std::string_view start,
          const std::vector<std::string>& inputs) {
  try {
    if (fs::exists(name) && !fs::is_regular_file(name)) {
      const Descriptor stream(open(name.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY));
      if (!stream || !write_all(stream.get(), content))
        throw std::system_error(errno, std::generic_category());
      return true;
    }
    const fs::path file = fs::weakly_canonical(fs::absolute(name));
    check_replaceable(file, start, inputs);
    replace_file(file, content);
    return true;
  } catch (const std::system_error& error) {
    say(fmt::format("cannot write {}: {}", name, error.code().message()));
  } catch (const std::runtime_error& error) {
    say(fmt::format("will not write {}: {}", name, error.what()));
  }
  return false;
}

int analyze_paths(const Flags& flags) {
  const auto [evidence, earlier, folder] = load_evidence(flags.paths);
  const Report report = analyze(evidence, earlier);
  if (!write_all(STDOUT_FILENO, flags.json ? report_json(report, folder) : report_text(report, folder))) {
    throw std::system_error(errno, std::generic_category(), "cannot write the report");
  }
  std::vector<std::string> inputs = flags.paths;
  inputs.push_back(folder);
  const bool page_saved =
      flags.html.empty() || save(flags.html, report_html(evidence, report, folder), kPageStart, inputs);
  const bool trace_saved =
      flags.perfetto.empty() || save(flags.perfetto, report_perfetto(evidence, report), kTraceStart, inputs);
  return page_saved && trace_saved ? exit_status_of(report.verdict) : kUnusableInput;
}

}  // namespace

Verb add_analyze(CLI::App& app) {
  auto flags = std::make_shared<Flags>();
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
