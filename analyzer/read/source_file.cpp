#include "analyzer/read/source_file.hpp"

#include <algorithm>
#include <boost/algorithm/string/trim.hpp>
#include <utility>

namespace doctor {
namespace {

constexpr std::size_t kLongest = 160;
constexpr std::size_t kMostGuards = 8;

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

// Whether the `if` at `header` ends by leaving. Its body lasts until the statement at `next`.
bool leaves(std::span<const std::string> lines, std::size_t header, std::size_t next) {
  const std::size_t last = above(lines, next, std::string::npos - 1).value_or(header);
  std::string code = code_of(lines[last]);
  if (last == header) code.erase(0, std::min(code.rfind(": "), code.size() - 1) + 2);
  const auto outer = last == header ? header : above(lines, last, indent_of(lines[last]) - 1);
  return outer == header && begins_with(code, {"return", "continue", "break"});
}

// Those among the statements above `index` that are at its depth, nearest first.
void add_guards(std::span<const std::string> lines, std::size_t index, SourceLine& source) {
  const std::size_t indent = indent_of(lines[index]);
  for (auto at = above(lines, index, indent); at && indent_of(lines[*at]) == indent;
       at = above(lines, index, indent)) {
    const std::size_t end_of_header = *at;
    const std::string header = header_at(lines, *at);
    const bool has_else = begins_with(code_of(lines[index]), {"else", "elif"});
    if (begins_with(header, {"if"}) && !has_else && source.guards.size() < kMostGuards &&
        leaves(lines, end_of_header, index))
      source.guards.push_back({static_cast<int>(*at) + 1, header});
    index = *at;
  }
}

void add_decorators(std::span<const std::string> lines, std::size_t index, SourceLine& source) {
  for (; index > 0 && code_of(lines[index - 1]).starts_with('@') && source.guards.size() < kMostGuards;
       --index)
    source.guards.push_back({static_cast<int>(index), code_of(lines[index - 1])});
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
    add_guards(lines, index, source);
    const auto outer = above(lines, index, indent - 1);
    if (!outer) break;
    index = *outer;
    std::string header = header_at(lines, index);
    if (begins_with(header, {"def", "class", "async"})) {
      add_decorators(lines, index, source);
      break;
    }
    if (begins_with(header, {"else", "elif"})) header = with_condition(lines, index, header);
    if (begins_with(header, {"if", "for", "while", "except"}))
      source.blocks.push_back({static_cast<int>(index) + 1, header});
  }
  return source;
}

}  // namespace doctor
