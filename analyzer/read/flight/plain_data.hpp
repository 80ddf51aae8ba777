// Numbers, text, lists and dicts: what a pickle and a JSON document have in common.
//
// A job's dumps hold tens of millions of values, so they lie in two flat arrays that the next file
// reuses. A pickle may refer to one container many times, or to itself, so whoever walks one bounds
// its own depth, and every look inside a container is charged to a budget.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace doctor {

constexpr std::size_t kMaxNesting = 32;

struct Datum {
  enum class Type : std::uint32_t { none, integer, text, list, dict };  // a boolean is an integer

  Type type = Type::none;
  std::uint32_t size = 0;  // of a text
  union {
    std::int64_t integer = 0;
    const char* characters;
    std::size_t container;
  };

  static Datum of(std::int64_t value) { return {.type = Type::integer, .integer = value}; }
  static Datum of(std::string_view text) {
    return {.type = Type::text,
            .size = static_cast<std::uint32_t>(text.size()),
            .characters = std::to_address(text.begin())};
  }
  [[nodiscard]] bool is_container() const { return type == Type::list || type == Type::dict; }
  [[nodiscard]] std::string_view text() const {
    return type == Type::text ? std::string_view(characters, size) : std::string_view();
  }
  // JSON dumps give some numbers as text.
  [[nodiscard]] std::optional<std::int64_t> number() const {
    return type == Type::integer ? integer : number_in_text();
  }
  [[nodiscard]] std::optional<std::int64_t> number_in_text() const;
};

class PlainData {
 public:
  // Forgets the last document. Limits grow with `bytes`, the size of the next.
  void reset(std::size_t bytes);
  Datum add_container(Datum::Type type);
  void append(const Datum& container, std::span<const Datum> items);
  Datum keep(std::string text) { return Datum::of(texts_.emplace_back(std::move(text))); }

  // A dict's keys and values alternate. Empty for anything but a container.
  std::span<const Datum> items(const Datum& datum) {
    if (!datum.is_container()) return {};
    const Container& container = containers_[datum.container];
    charge(container.size + 1);
    return {items_.data() + container.begin, container.size};
  }
  // None if it is not there.
  Datum at(const Datum& dict, std::string_view key);
  [[nodiscard]] std::size_t containers() const { return containers_.size(); }

  // Throws std::runtime_error once the work is out of all proportion to the document's size.
  void charge(std::size_t work) {
    if (work > budget_) refuse();
    budget_ -= work;
  }

 private:
  struct Container {
    std::uint32_t begin = 0;
    std::uint32_t size = 0;
    std::uint32_t capacity = 0;
  };

  [[noreturn]] static void refuse();

  std::vector<Container> containers_;
  std::vector<Datum> items_;
  std::deque<std::string> texts_;
  std::size_t budget_ = 0;
};

// Both throw std::runtime_error. Texts may point into `bytes`.
Datum parse_json(std::string_view bytes, PlainData& data);
// Refuses every opcode that would import, build or call anything.
Datum parse_pickle(std::string_view bytes, PlainData& data);

}  // namespace doctor
