// From addresses to functions and lines, through libdw.
#pragma once

#include <elfutils/libdwfl.h>

#include "analyzer/model.hpp"

namespace doctor {

using Symbols = std::unique_ptr<Dwfl, decltype(&dwfl_end)>;

// It holds no binary yet, and never asks the network for one.
Symbols open_symbols();
// Where there is no debug information, the file is the binary's and the line is 0.
Frame frame_at(Dwfl_Module* module, Dwarf_Addr address);

}  // namespace doctor
