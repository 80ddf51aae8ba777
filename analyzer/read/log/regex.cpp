#include "analyzer/read/log/regex.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>

#include "analyzer/read/untraced_job.hpp"

namespace doctor {

std::optional<std::uint64_t> Match::number(std::size_t group) const {
  std::uint64_t value = 0;
  const std::string_view digits = groups[group];
  const auto error = std::from_chars(digits.data(), digits.data() + digits.size(), value).ec;
  return error == std::errc() ? std::optional(value) : std::nullopt;
}

std::optional<int> Match::rank(std::size_t group) const {
  const auto value = number(group);
  return value && *value < kMaxRanks ? std::optional<int>(*value) : std::nullopt;
}

Regex::Regex(std::string_view pattern)
    : compiled_(std::make_shared<const RE2>(re2::StringPiece(pattern.data(), pattern.size()), RE2::Latin1)) {
  if (!compiled_->ok() || compiled_->NumberOfCapturingGroups() >= std::ssize(Match().groups))
    throw std::logic_error("bad pattern: " + compiled_->pattern());
}

Regex Regex::spaceless(std::string_view pattern) {
  return Regex(without_spaces(pattern));
}

std::optional<Match> Regex::find(std::string_view text) const {
  Match match;
  std::array<re2::StringPiece, std::tuple_size_v<decltype(match.groups)>> pieces;
  if (text.empty() || !compiled_->Match({text.data(), text.size()}, 0, text.size(), RE2::UNANCHORED,
                                        pieces.data(), compiled_->NumberOfCapturingGroups() + 1))
    return std::nullopt;
  std::ranges::transform(pieces, match.groups.begin(),
                         [](re2::StringPiece piece) { return std::string_view(piece.data(), piece.size()); });
  match.rest = text.substr(match[0].data() - text.data() + match[0].size());
  return match;
}

bool Regex::is_in(std::string_view text) const {
  return RE2::PartialMatch({text.data(), text.size()}, *compiled_);
}

std::string without_spaces(std::string_view text) {
  std::string kept(text);
  std::erase_if(kept, [](unsigned char c) { return c <= ' ' || c >= 0x7f; });
  return kept;
}

std::vector<int> ranks_in(std::string_view list) {
  static const Regex kNumber(R"(\d+)");
  std::vector<int> ranks;
  for (auto match = kNumber.find(list); match; match = kNumber.find(match->rest)) {
    if (const auto rank = match->rank(0)) ranks.push_back(*rank);
  }
  return ranks;
}

}  // namespace doctor
