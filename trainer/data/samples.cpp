#include "trainer/data/samples.hpp"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>

#include "trainer/files/json_file.hpp"
#include "trainer/files/mapped_file.hpp"

namespace doctor::train {
namespace {

constexpr std::size_t kLargestFile = std::size_t{1} << 30;
constexpr std::size_t kLongestLine = std::size_t{16} << 20;

Tokens tokens_in(const nlohmann::json& ids, int vocabulary) {
  if (!ids.is_array()) throw Refusal("input_ids must be a list of whole numbers");
  Tokens tokens;
  for (const auto& id : ids) {
    if (!id.is_number_integer()) throw Refusal("input_ids must be a list of whole numbers");
    if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= static_cast<std::uint64_t>(vocabulary))
      throw Refusal("token {} is outside the model's vocabulary of {}", id.dump(), vocabulary);
    tokens.push_back(id.get<std::int32_t>());
  }
  return tokens;
}

Sample json_sample(std::string_view line, int vocabulary, bool& has_masks) {
  if (line.starts_with('[')) throw Refusal("this is a JSON list. Write one object on each line");
  if (line == "{") throw Refusal("this object spans lines. Write one object on each line");
  const nlohmann::json row = parse_object(line);
  has_masks = has_masks || row.contains("labels") || row.contains("attention_mask");
  if (row.contains("input_ids")) return {.tokens = tokens_in(row["input_ids"], vocabulary)};
  if (!row.contains("text")) throw Refusal(R"(the row has neither "text" nor "input_ids")");
  if (!row["text"].is_string()) throw Refusal("text must be a string, not {}", row["text"].type_name());
  return {.text = row["text"]};
}

Sample text_sample(std::string_view line) {
  try {
    nlohmann::json(line).dump();
  } catch (const nlohmann::json::type_error&) {
    throw Refusal("the text is not UTF-8. Save the file as UTF-8");
  }
  return {.text = std::string(line)};
}

bool holds_json(const std::filesystem::path& path) {
  const std::string extension = boost::to_lower_copy(path.extension().string());
  if (extension == ".txt") return false;
  if (extension == ".jsonl" || extension == ".json" || extension == ".ndjson") return true;
  throw Refusal("{}: the data must be a .jsonl file, or a .txt file with a sample on each line",
                path.string());
}

// Takes a line off the text, whether it ends with LF, CRLF or CR.
std::string_view take_line(std::string_view& text) {
  const std::string_view line(text.begin(),
                              std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; }));
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

}  // namespace

std::vector<Sample> read_samples(const std::filesystem::path& path, int vocabulary, Notes& notes) {
  const MappedFile file(path);
  const bool is_json = holds_json(path);
  std::string_view rest = file.bytes();
  if (rest.size() > kLargestFile)
    throw Refusal("{} is over 1 GiB, and the data is held in memory", path.string());

  std::vector<Sample> samples;
  std::size_t empty = 0;
  bool has_masks = false;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    std::string_view line = take_line(rest);
    if (line.starts_with("\xef\xbb\xbf")) line.remove_prefix(3);
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    try {
      if (line.size() > kLongestLine) throw Refusal("the line is over 16 MiB");
      if (line.find('\0') != std::string_view::npos)
        throw Refusal("it has NUL bytes, as UTF-16 and compressed files do. Save the file as UTF-8");
      Sample sample = is_json ? json_sample(line, vocabulary, has_masks) : text_sample(line);
      if (sample.text.empty() && sample.tokens.empty()) {
        ++empty;
      } else {
        samples.push_back(std::move(sample));
      }
    } catch (const std::exception& error) {
      throw Refusal("{}:{}: {}", path.string(), number, error.what());
    }
  }
  if (samples.empty()) throw Refusal("{} has no samples", path.string());
  if (empty > 0) notes.push_back(fmt::format("{}: left out {} empty samples", path.string(), empty));
  if (has_masks)
    notes.push_back(path.string() +
                    ": labels and attention_mask are not used, and every token is trained on");
  return samples;
}

}  // namespace doctor::train
