// What launchers, schedulers and terminals put around a message.
#pragma once

#include "analyzer/read/log/facts.hpp"

namespace doctor {

std::string without_colours(std::string_view text);

// Where the second message on this line begins, if it has one: ranks write over each other, and pasting
// joins lines. Otherwise the line's size.
std::size_t end_of_first_message(std::string_view text);

// Sets the line's speaker and body from its text.
void take_prefixes(Line& line);

// Whether the text begins as a message of PyTorch's C++ does.
bool has_cpp_prefix(std::string_view body);

}  // namespace doctor
