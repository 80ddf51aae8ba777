#pragma once

#include <string>
#include <string_view>

#include "analyzer/finding.hpp"

namespace doctor {

// How every page begins.
constexpr std::string_view kPageStart = "<!DOCTYPE html><!-- nccl-doctor report -->";

// One page that loads nothing and runs no script. `report` is of `evidence`, which is in `place`.
std::string report_html(const Evidence& evidence, const Report& report, const std::string& place);

}  // namespace doctor
