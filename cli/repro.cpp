#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "analyzer/analyze.hpp"
#include "analyzer/read/dump.hpp"
#include "cli/evidence.hpp"
#include "cli/output_file.hpp"
#include "cli/verb.hpp"
#include "monitor/say.hpp"
#include "repro/replay/course.hpp"
#include "repro/shrink/script.hpp"
#include "repro/shrink/shrink.hpp"

namespace doctor {
namespace {

struct ReproFlags {
  std::vector<std::string> paths;
  std::string out = "repro.py";
};

int write_reproducer(const ReproFlags& flags) {
  const auto [evidence, earlier, folder] = load_evidence(flags.paths);
  const Report report = analyze(evidence, earlier);
  const Finding* fault = fault_in(report);
  if (fault == nullptr) throw UnusableInput("the evidence shows no fault, so there is nothing to reproduce");
  const auto program = shrink(evidence, *fault);
  if (!program) {
    throw UnusableInput(
        "no script can show this fault. That takes a mismatch, a deadlock or an absent rank, with the ranks' "
        "operations on record. The finding is: " +
        fault->headline.substr(0, fault->headline.find_last_not_of('.') + 1));
  }
  const std::string script = script_of(*program, *fault);
  if (flags.out == "-") return write_all(STDOUT_FILENO, script) ? 0 : kUnusableInput;
  if (!save_output(flags.out, script, kScriptStart, flags.paths)) return kUnusableInput;
  std::string cast;
  for (int rank = 0; const Part& part : program->parts) {
    cast += fmt::format("{}ank {} plays rank {}{}", rank == 0 ? "R" : ", r", rank, part.recorded_rank,
                        part.is_culprit ? " (culprit)" : "");
    ++rank;
  }
  say(fmt::format("wrote {}, in {} lines. {}.", flags.out, std::ranges::count(script, '\n'), cast));
  write_all(STDERR_FILENO,
            printable("Next: nccl-doctor run --on-hang abort -- python " + shell_path(flags.out)) + '\n');
  return 0;
}

}  // namespace

Verb add_repro(CLI::App& app) {
  auto flags = std::make_shared<ReproFlags>();
  CLI::App* verb =
      app.add_subcommand("repro", "Write a short PyTorch script that shows a run's fault on a laptop");
  verb->add_option("-o,--out", flags->out, "The script; - is standard output")
      ->type_name("FILE")
      ->capture_default_str();
  verb->add_option("DUMPS", flags->paths, "A run's folder, or Flight Recorder dumps")->required();
  verb->footer("Exits with 0, or with 2 if it wrote no script.\n\nExample:\n  nccl-doctor repro dumps/");
  return {verb, kUnusableInput, [flags] { return write_reproducer(*flags); }};
}

}  // namespace doctor
