// For the C++ that writes catalog entries from inside a job.
#pragma once

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <initializer_list>
#include <string>

#include "tracer/interface.hpp"

namespace doctor::tracer {

inline std::string field(const std::string& name, const std::string& value) {
  return name + '=' + value + '\0';
}

inline std::string field(const std::string& name, std::int64_t value) {
  return field(name, std::to_string(value));
}

// An entry that has a key is dispensable.
inline std::uint32_t add_entry(EntryKind kind, const std::string& text, std::uint64_t key = 0) {
  return nccl_doctor_add_entry(kind, text.data(), text.size(), key != 0, key);
}

inline std::string first_variable(std::initializer_list<const char*> names, const char* otherwise) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name)) return value;
  }
  return otherwise;
}

// The fields of an identity that do not depend on how the process joins its job.
inline std::string launch_fields() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return field("launch", first_variable({"MASTER_PORT"}, "")) +
         field("attempt", first_variable({"TORCHELASTIC_RESTART_COUNT"}, "0")) + field("host", host.data());
}

}  // namespace doctor::tracer
