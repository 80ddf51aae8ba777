#include "repro/sweep/sweep.hpp"

#include <CLI/CLI.hpp>

#include "analyzer/read/log/regex.hpp"
#include "cli/verb.hpp"
#include "monitor/say.hpp"

namespace doctor {
namespace {

struct SweepFlags {
  std::string seeds;
  std::string out;
  double stall_timeout = std::chrono::duration<double>(RunFacts{}.stall_timeout).count();
  bool json = false;
  std::vector<std::string> command;
};

std::pair<std::uint32_t, std::uint32_t> range_of(const std::string& text) {
  constexpr std::uint64_t kMostSeeds = 100'000;
  const auto match = Regex(R"(^(\d{1,10})\.\.(\d{1,10})$)").find(text);
  const std::uint64_t first = match ? match->number(1).value_or(0) : 1;
  const std::uint64_t last = match ? match->number(2).value_or(0) : 0;
  if (first > last || last > UINT32_MAX)
    throw CLI::ValidationError("--seeds", "give FIRST..LAST, such as 1..20, between 0 and 4294967295");
  if (last - first >= kMostSeeds) throw CLI::ValidationError("--seeds", "give at most 100000 seeds");
  return {first, last};
}

int sweep_seeds(const SweepFlags& flags) {
  const auto [first, last] = range_of(flags.seeds);
  const std::chrono::duration<double> stall_timeout = stall_timeout_of(flags.stall_timeout);
  const auto [trials, interrupted] = sweep({first, last, flags.command, flags.out, stall_timeout.count()});
  if (interrupted) say("interrupted. These are the seeds that were tried.");
  if (!write_all(STDOUT_FILENO, flags.json ? sweep_json(trials) : sweep_table(trials)))
    throw std::system_error(errno, std::generic_category(), "cannot write the table");
  if (std::ranges::count(trials, Verdict::faulty, &Trial::verdict) > 0) return 1;
  return interrupted || std::ranges::count(trials, Verdict::inconclusive, &Trial::verdict) > 0 ? 3 : 0;
}

}  // namespace

Verb add_sweep(CLI::App& app, std::span<char*> words) {
  auto flags = std::make_shared<SweepFlags>();
  CLI::App* verb = app.add_subcommand("sweep", "Find the seeds with which a job fails");
  verb->add_option("--seeds", flags->seeds, "The seeds to try, both ends included")
      ->type_name("A..B")
      ->required();
  verb->add_option("--out", flags->out, "Where to save the runs (default: a new folder under dumps/)")
      ->type_name("DIR");
  verb->add_option("--stall-timeout", flags->stall_timeout,
                   "When a stalled run counts as failed, and is ended")
      ->type_name("SECONDS")
      ->capture_default_str();
  verb->add_flag("--json", flags->json, "Print the results as JSON");
  const CLI::Option* command =
      verb->add_option("COMMAND", flags->command, "The job, after --. {seed} stands for the seed")
          ->required();
  verb->positionals_at_end();
  verb->footer(
      "Exits with 0 if every seed was healthy, 1 if any failed, 2 for unusable input and otherwise 3.\n\n"
      "Examples:\n  nccl-doctor sweep --seeds 1..20 -- torchrun --nproc-per-node 4 train.py --seed {seed}\n"
      "  nccl-doctor sweep --seeds 1..5 -- train --nproc 4 --strategy zero3 --num_experts 8 --bug "
      "skip-empty-experts");
  return {verb, kUnusableInput, [=] {
            flags->command = as_given(*verb, command, words);
            return sweep_seeds(*flags);
          }};
}

}  // namespace doctor
