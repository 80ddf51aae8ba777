// RE2, for text in any encoding or none.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace re2 {
class RE2;
}

namespace doctor {

struct Match {
  std::array<std::string_view, 8> groups;  // the first is the whole
  std::string_view rest;                   // of the text, after it

  std::string_view operator[](std::size_t group) const { return groups[group]; }
  [[nodiscard]] std::optional<std::uint64_t> number(std::size_t group) const;
  // Empty too if it is more than a job can have.
  [[nodiscard]] std::optional<int> rank(std::size_t group) const;
};

class Regex {
 public:
  explicit Regex(std::string_view pattern);
  // For text that has been through `without_spaces`. The pattern's own spaces are only for its reader.
  static Regex spaceless(std::string_view pattern);

  [[nodiscard]] std::optional<Match> find(std::string_view text) const;
  [[nodiscard]] bool is_in(std::string_view text) const;

 private:
  std::shared_ptr<const re2::RE2> compiled_;
};

// Pasting doubles spaces, drops them where it wraps a line, and turns them into no-break ones.
std::string without_spaces(std::string_view text);
std::vector<int> ranks_in(std::string_view list);

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

}  // namespace doctor
