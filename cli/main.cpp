#include <CLI/CLI.hpp>
#include <array>

#include "cli/verb.hpp"
#include "monitor/say.hpp"

// NOLINTNEXTLINE(bugprone-exception-escape): only a mistake in declaring the options throws outside the try
int main(int argc, char** argv) {
  CLI::App app("Names the rank that hung or broke a distributed PyTorch job.", "nccl-doctor");
  app.set_version_flag("--version", "nccl-doctor " DOCTOR_VERSION);
  app.footer("For the bundled trainer, see: nccl-doctor run -- train --help");
  app.require_subcommand(0, 1);
  const std::span words(argv, argc);
  const std::array verbs{doctor::add_run(app, words), doctor::add_analyze(app),
                         doctor::add_replay(app, words), doctor::add_repro(app),
                         doctor::add_sweep(app, words)};
  const auto chosen = [&] {
    return std::ranges::find_if(verbs, [](const auto& verb) { return verb.options->parsed(); });
  };
  constexpr int kUsage = 2;
  try {
    app.parse(argc, argv);
    if (chosen() != verbs.end()) return chosen()->execute();
    doctor::write_all(STDERR_FILENO, app.help());
    return kUsage;
  } catch (const CLI::ParseError& error) {
    if (app.exit(error) == 0) return 0;
  } catch (const std::exception& error) {
    doctor::say(error.what());
  }
  return chosen() != verbs.end() ? chosen()->failure_status : kUsage;
}
