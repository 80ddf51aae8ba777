#pragma once

#include <CLI/App.hpp>
#include <functional>
#include <span>

namespace doctor {

struct Verb {
  CLI::App* options;
  int failure_status;  // for bad usage, and for an error that the verb does not handle
  std::function<int()> execute;
};

// `words` are the whole command line.
Verb add_run(CLI::App& app, std::span<char*> words);
Verb add_analyze(CLI::App& app);

}  // namespace doctor
