#pragma once

#include <fmt/format.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "analyzer/report/finding_json.hpp"

namespace doctor {

// One of a dump's JSON files. Throws std::runtime_error, saying what is wrong with it.
inline Json read_own_json(const std::filesystem::path& path) {
  constexpr std::uintmax_t kMaxBytes = 16 << 20;
  constexpr int kMaxDepth = 16;
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) throw std::runtime_error(error.message());
  if (size == 0) throw std::runtime_error("it is empty");
  if (size > kMaxBytes) throw std::runtime_error("it is larger than 16 MiB");
  std::ifstream file(path);
  if (!file) throw std::runtime_error(std::strerror(errno));
  try {
    return Json::parse(file, [](int depth, Json::parse_event_t, Json&) {
      if (depth > kMaxDepth) throw std::runtime_error("it is nested too deeply");
      return true;
    });
  } catch (const Json::parse_error& broken) {
    throw std::runtime_error(fmt::format("it is truncated or not JSON, at byte {}", broken.byte));
  }
}

}  // namespace doctor
