#include "trainer/files/json_file.hpp"

#include "trainer/files/atomic_file.hpp"
#include "trainer/files/mapped_file.hpp"
#include "trainer/plan/refusal.hpp"

namespace doctor::train {

nlohmann::json parse_object(std::string_view text) {
  const auto shallow = [](int depth, auto /*event*/, const nlohmann::json& /*value*/) {
    if (depth > 32) throw std::invalid_argument("the JSON is nested more than 32 deep");
    return true;
  };
  try {
    auto json = nlohmann::json::parse(text, shallow);
    if (!json.is_object())
      throw std::invalid_argument(fmt::format("a JSON {}, not an object", json.type_name()));
    return json;
  } catch (const nlohmann::json::exception& error) {
    // Leaves out the library's error code, and its quotation, which can be as long as the text.
    const std::string_view what = error.what();
    const std::size_t start = std::max(what.find(']'), what.find(" - ") + 1) + 2;
    throw std::invalid_argument(fmt::format(
        "not valid JSON: {}", what.substr(start, what.find("; last read") - start).substr(0, 200)));
  }
}

nlohmann::json read_json_file(const std::filesystem::path& path) {
  const MappedFile file(path);
  if (file.bytes().size() > std::size_t{64} << 20) throw Refusal("{} is over 64 MiB", path.string());
  try {
    return parse_object(file.bytes());
  } catch (const std::invalid_argument& error) {
    throw Refusal("{}: {}", path.string(), error.what());
  }
}

void write_json_file(const std::filesystem::path& path, const nlohmann::json& json) {
  AtomicFile file(path);
  file.write(json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
  file.commit();
}

}  // namespace doctor::train
