#pragma once

#include "analyzer/finding.hpp"
#include "repro/shrink/program.hpp"

namespace doctor {

constexpr std::string_view kScriptStart =
    R"("""A fault of a distributed job, shrunk by `nccl-doctor repro`.)";

// The program in Python. Text from the finding appears only in string literals, which nothing evaluates.
std::string script_of(const Program& program, const Finding& finding);

}  // namespace doctor
