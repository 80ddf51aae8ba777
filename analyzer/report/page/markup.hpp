// HTML that only a literal pattern can make. Whatever else goes into it is escaped, so no section can
// forget to keep a job's text as text.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <type_traits>

namespace doctor::page {

// Safe between tags and in a double-quoted attribute. Control characters go, and a very long text is cut.
std::string escape(std::string_view text);

template <typename Value>
constexpr bool kIsNumber = std::is_arithmetic_v<Value> && sizeof(Value) > 1;

template <typename... Values>
using Pattern = fmt::format_string<std::conditional_t<kIsNumber<Values>, Values, std::string>...>;

class Markup {
 public:
  Markup() = default;

  template <typename... Values>
  explicit Markup(Pattern<Values...> pattern, const Values&... values) {
    add<Values...>(pattern, values...);
  }

  template <typename... Values>
  void add(Pattern<Values...> pattern, const Values&... values) {
    text_ += fmt::format(pattern, inserted(values)...);
  }

  Markup& operator+=(const Markup& more) {
    text_ += more.text_;
    return *this;
  }

  [[nodiscard]] bool empty() const { return text_.empty(); }
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  template <typename Value>
  static auto inserted(const Value& value) {
    if constexpr (std::is_same_v<Value, Markup>) {
      return value.text_;
    } else if constexpr (kIsNumber<Value>) {
      return value;
    } else {
      return escape(value);
    }
  }

  std::string text_;
};

// Nothing if `body` is empty.
Markup section(std::string_view title, std::string_view caption, const Markup& body);

}  // namespace doctor::page
