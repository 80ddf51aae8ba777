#pragma once

#include <string>
#include <string_view>

#include "analyzer/finding.hpp"

namespace doctor {

// The report for a person. `dump_folder` is where the evidence is, or empty if none could be saved.
std::string report_text(const Report& report, const std::string& dump_folder);

// One line to say that a finding no longer holds.
std::string resolution_text(const Finding& finding);

// Quoted if need be, for a command that a person may paste.
std::string shell_word(const std::string& text);
// The same, for a file, which must not be taken for a flag.
std::string shell_path(const std::string& path);

// With every control character replaced, so that a job's text cannot drive the terminal.
std::string printable(std::string_view bytes);

}  // namespace doctor
