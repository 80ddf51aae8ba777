#pragma once

#include <span>

#include "analyzer/model.hpp"

namespace doctor {

// Line `number`, from 1, the branches and loops of its function that it is nested in, and the guards before
// it. They are told by their indentation, as in Python.
SourceLine source_line(std::span<const std::string> lines, int number);

}  // namespace doctor
