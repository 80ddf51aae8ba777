// Finds the few lines of a log that are worth parsing, at the speed of grep.
//
// A word of seven letters or more covers four consecutive bytes that begin at a multiple of four, wherever
// it lies. So the sieve looks up one 32-bit load in a table for every four bytes of text. RE2's automaton
// takes a dependent load for each byte.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace doctor {

class Sieve {
 public:
  static constexpr std::size_t kShortestWord = 7;

  // The words must outlive it.
  explicit Sieve(std::span<const std::string_view> words);

  // A place within one of the words, on the first line that has any; or npos.
  [[nodiscard]] std::size_t find(std::string_view text) const;

 private:
  struct Piece {
    std::string_view word;
    std::size_t offset;
    std::uint16_t next;  // with the same hash
  };

  std::vector<std::uint16_t> first_;  // by hash; 0 for none
  std::vector<Piece> pieces_;
};

}  // namespace doctor
