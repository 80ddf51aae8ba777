#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <vector>

namespace doctor::train {

// Bad flags or input, found before any rank starts.
struct Refusal : std::runtime_error {
  template <typename... Arguments>
  explicit Refusal(fmt::format_string<Arguments...> text, Arguments&&... arguments)
      : std::runtime_error(fmt::format(text, std::forward<Arguments>(arguments)...)) {}
};

// Sentences on what was asked for and will be done differently.
using Notes = std::vector<std::string>;

}  // namespace doctor::train
