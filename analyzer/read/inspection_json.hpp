// An inspection as a trace stores it. docs/stacks.md has the format.
#pragma once

#include <string_view>

#include "analyzer/inspection.hpp"

namespace doctor {

constexpr std::size_t kMaxInspectionBytes = std::size_t{1} << 20;

// One line. It leaves out the last processes and threads if they do not fit.
std::string encode_inspection(const Inspection& inspection);

// Null if the text is not an inspection. Otherwise there is a process, and each has a thread.
std::shared_ptr<const Inspection> decode_inspection(std::string_view text);

}  // namespace doctor
