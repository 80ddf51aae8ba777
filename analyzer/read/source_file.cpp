#include "analyzer/read/source_file.hpp"

#include <algorithm>
#include <boost/algorithm/string/trim.hpp>
#include <utility>

namespace doctor {
namespace {

constexpr std::size_t kLongest = 160;

std::size_t indent_of(const std::string& line) {
  const std::size_t indent = line.find_first_not_of(" \t\r");
  return indent != std::string::npos && line[indent] == '#' ? std::string::npos : indent;
}

std::string code_of(const std::string& line) {
  const std::string code = boost::algorithm::trim_copy(line.substr(0, line.find("  #")));
  return code.size() > kLongest ? code.substr(0, kLongest) + " ..." : code;
}

bool begins_with(const std::string& code, std::initializer_list<std::string_view> keywords) {
  return std::ranges::find(keywords, code.substr(0, code.find_first_of(" (:"))) != keywords.end();
}

// The nearest line above `index` that is indented by no more than `indent`.
std::optional<std::size_t> above(std::span<const std::string> lines, std::size_t index, std::size_t indent) {
  while (index-- > 0) {
    if (indent_of(lines[index]) <= indent) return index;
  }
  return std::nullopt;
}

// A header may take several lines, the last of which closes its bracket. Moves `index` to the first.
std::string header_at(std::span<const std::string> lines, std::size_t& index) {
  std::string header = code_of(lines[index]);
  const auto first = header.starts_with(')') ? above(lines, index, indent_of(lines[index])) : std::nullopt;
  while (first && index > *first) header = code_of(code_of(lines[--index]).append(" ").append(header));
  return header;
}

// An `else` means little without its `if`.
std::string with_condition(std::span<const std::string> lines, std::size_t index, const std::string& header) {
  const std::size_t indent = indent_of(lines[index]);
  for (auto next = above(lines, index, indent); next; next = above(lines, *next, indent)) {
    std::string earlier = header_at(lines, *next);
    if (begins_with(earlier, {"if"})) return earlier.append(" ... ").append(header);
    if (!begins_with(earlier, {"elif"})) break;
  }
  return header;
}

}  // namespace

SourceLine source_line(std::span<const std::string> lines, int number) {
  if (number < 1 || std::cmp_greater(number, lines.size())) return {};
  std::size_t index = number - 1;
  SourceLine source{.text = code_of(lines[index])};
  if (begins_with(source.text, {"if"}) && source.text.find(": ") != std::string::npos)
    source.blocks.push_back({number, source.text.substr(0, source.text.find(": ") + 1)});
  for (std::size_t indent = indent_of(lines[index]); indent > 0 && indent != std::string::npos;
       indent = indent_of(lines[index])) {
    const auto outer = above(lines, index, indent - 1);
    if (!outer) break;
    index = *outer;
    std::string header = header_at(lines, index);
    if (begins_with(header, {"def", "class", "async"})) break;
    if (begins_with(header, {"else", "elif"})) header = with_condition(lines, index, header);
    if (begins_with(header, {"if", "for", "while", "except"}))
      source.blocks.push_back({static_cast<int>(index) + 1, header});
  }
  return source;
}

}  // namespace doctor
