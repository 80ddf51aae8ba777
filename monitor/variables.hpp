#pragma once

#include <unistd.h>

#include <map>
#include <string>

namespace doctor {

using Variables = std::map<std::string, std::string>;

inline Variables own_environment() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const std::size_t equals = text.find('='); equals != std::string_view::npos)
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

}  // namespace doctor
