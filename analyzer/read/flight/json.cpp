// JSON as plain data.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "analyzer/read/flight/plain_data.hpp"

namespace doctor {
namespace {

class Builder : public nlohmann::json_sax<nlohmann::json> {
 public:
  explicit Builder(PlainData& data) : data_(data) {}

  [[nodiscard]] Datum root() const { return stack_.front(); }

  bool null() override { return push({}); }
  bool boolean(bool value) override { return push(Datum::of(value ? 1 : 0)); }
  bool number_integer(number_integer_t value) override { return push(Datum::of(value)); }
  bool number_unsigned(number_unsigned_t value) override {
    return push(Datum::of(static_cast<std::int64_t>(value)));
  }
  // A tool that holds numbers as doubles, such as jq, writes a time in nanoseconds with an exponent.
  bool number_float(number_float_t value, const string_t& /*text*/) override {
    return push(std::abs(value) < 9e18 ? Datum::of(static_cast<std::int64_t>(value)) : Datum{});
  }
  bool string(string_t& value) override { return push(data_.keep(value)); }
  bool binary(binary_t& /*value*/) override { return push({}); }
  bool key(string_t& value) override { return string(value); }
  bool start_object(std::size_t /*size*/) override { return open(); }
  bool end_object() override { return close(Datum::Type::dict); }
  bool start_array(std::size_t /*size*/) override { return open(); }
  bool end_array() override { return close(Datum::Type::list); }
  bool parse_error(std::size_t at, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    throw std::runtime_error(fmt::format("it is truncated or not JSON, at byte {}", at));
  }

 private:
  bool push(Datum datum) {
    stack_.push_back(datum);
    return true;
  }

  bool open() {
    if (marks_.size() == kMaxNesting) throw std::runtime_error("it is nested too deeply");
    marks_.push_back(stack_.size());
    return true;
  }

  bool close(Datum::Type type) {
    const Datum container = data_.add_container(type);
    data_.append(container, std::span(stack_).subspan(marks_.back()));
    stack_.resize(marks_.back());
    marks_.pop_back();
    return push(container);
  }

  PlainData& data_;
  std::vector<Datum> stack_;
  std::vector<std::size_t> marks_;
};

}  // namespace

Datum parse_json(std::string_view bytes, PlainData& data) {
  data.reset(bytes.size());
  Builder builder(data);
  nlohmann::json::sax_parse(bytes, &builder);
  return builder.root();
}

}  // namespace doctor
