#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string_view>

namespace doctor::train {

// Throws std::invalid_argument, saying why, unless the text is an object that is nested at most 32 deep.
nlohmann::json parse_object(std::string_view text);

// Throws Refusal, naming the file. It may take up to 64 MiB.
nlohmann::json read_json_file(const std::filesystem::path& path);

void write_json_file(const std::filesystem::path& path, const nlohmann::json& json);

}  // namespace doctor::train
