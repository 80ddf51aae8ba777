#include "analyzer/read/flight/plain_data.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>

namespace doctor {
namespace {

constexpr std::size_t kWorkPerByte = 32;
constexpr std::size_t kWorkToStartWith = 1 << 16;
constexpr std::size_t kMaxValues = 32 << 20;

void check_room(std::size_t values) {
  if (values > kMaxValues) throw std::runtime_error(fmt::format("it holds more than {} values", kMaxValues));
}

}  // namespace

std::optional<std::int64_t> Datum::number_in_text() const {
  std::int64_t value = 0;
  const std::string_view digits = text();
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return error == std::errc() && end == digits.data() + digits.size() ? std::optional(value) : std::nullopt;
}

void PlainData::reset(std::size_t bytes) {
  containers_.clear();
  items_.clear();
  texts_.clear();
  budget_ = kWorkToStartWith + kWorkPerByte * bytes;
}

Datum PlainData::add_container(Datum::Type type) {
  check_room(containers_.size() + 1);
  containers_.emplace_back();
  return {.type = type, .container = containers_.size() - 1};
}

// PyTorch fills a container at once. Python adds a thousand items at a time.
void PlainData::append(const Datum& container, std::span<const Datum> items) {
  Container& to = containers_[container.container];
  const std::size_t size = to.size + items.size();
  const std::size_t end = items_.size();
  if (to.capacity == 0) {
    check_room(end + size);
    items_.insert(items_.end(), items.begin(), items.end());
    to = {static_cast<std::uint32_t>(end), static_cast<std::uint32_t>(size),
          static_cast<std::uint32_t>(size)};
    return;
  }
  if (size > to.capacity) {
    check_room(end + 2 * size);
    items_.resize(end + 2 * size);
    std::copy_n(items_.data() + to.begin, to.size, items_.data() + end);
    to.begin = end;
    to.capacity = 2 * size;
  }
  std::ranges::copy(items, items_.data() + to.begin + to.size);
  to.size = size;
}

Datum PlainData::at(const Datum& dict, std::string_view key) {
  const auto pairs = dict.type == Datum::Type::dict ? items(dict) : std::span<const Datum>();
  for (std::size_t i = 0; i + 1 < pairs.size(); i += 2) {
    if (pairs[i].text() == key) return pairs[i + 1];
  }
  return {};
}

void PlainData::refuse() {
  throw std::runtime_error("it refers to the same data too often");
}

}  // namespace doctor
