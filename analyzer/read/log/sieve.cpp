#include "analyzer/read/log/sieve.hpp"

#include <cstring>
#include <stdexcept>
#include <string>

namespace doctor {
namespace {

constexpr std::size_t kStride = sizeof(std::uint32_t);
constexpr int kHashBits = 15;

std::uint32_t hash_at(const char* text) {
  std::uint32_t bytes = 0;
  std::memcpy(&bytes, text, kStride);
  return bytes * 0x9e3779b1 >> (32 - kHashBits);
}

}  // namespace

Sieve::Sieve(std::span<const std::string_view> words) : first_(1 << kHashBits), pieces_(1) {
  for (const std::string_view word : words) {
    if (word.size() < kShortestWord) throw std::logic_error("too short for the sieve: " + std::string(word));
    for (std::size_t offset = 0; offset < kStride; ++offset) {
      std::uint16_t& first = first_[hash_at(word.data() + offset)];
      pieces_.push_back({word, offset, first});
      first = pieces_.size() - 1;
    }
  }
}

std::size_t Sieve::find(std::string_view text) const {
  const std::uint16_t* first = first_.data();
  for (std::size_t at = 0; at + kStride <= text.size(); at += kStride) {
    for (std::uint16_t i = first[hash_at(text.data() + at)]; i != 0; i = pieces_[i].next) {
      const Piece& piece = pieces_[i];
      if (at >= piece.offset && text.substr(at - piece.offset).starts_with(piece.word)) return at;
    }
  }
  return std::string_view::npos;
}

}  // namespace doctor
