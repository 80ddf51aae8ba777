#pragma once

#include <CLI/App.hpp>
#include <functional>

namespace doctor {

struct Verb {
  CLI::App* options;
  int failure_status;  // for bad usage, and for an error that the verb does not handle
  std::function<int()> execute;
};

Verb add_run(CLI::App& app);
Verb add_analyze(CLI::App& app);

}  // namespace doctor
