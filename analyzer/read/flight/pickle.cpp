// The part of pickle, protocols 2 to 5, that describes plain data. Nothing here can import or call, as the
// opcodes that would are not implemented. Python's pickletools module describes them all.
#include <fmt/format.h>

#include <bit>
#include <cstring>
#include <stdexcept>

#include "analyzer/read/flight/plain_data.hpp"

namespace doctor {
namespace {

static_assert(std::endian::native == std::endian::little);

enum class Opcode : std::uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  binbytes = 'B',
  short_binbytes = 'C',
  binfloat = 'G',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8a,
  short_binunicode = 0x8c,
  memoize = 0x94,
  frame = 0x95,
};

// GLOBAL, INST, OBJ, REDUCE, BUILD, PERSID, BINPERSID, NEWOBJ, EXT1, EXT2, EXT4, NEWOBJ_EX, STACK_GLOBAL.
constexpr std::string_view kRunsCode = "cioRbPQ\x81\x82\x83\x84\x92\x93";
constexpr std::size_t kMaxStack = 4 << 20;

[[noreturn]] void refuse(const char* why) {
  throw std::runtime_error(why);
}

class Unpickler {
 public:
  Unpickler(std::string_view bytes, PlainData& data) : bytes_(bytes), rest_(bytes), data_(data) {}

  Datum run() {
    using enum Opcode;
    for (;;) {
      switch (const auto opcode = take<Opcode>()) {
        case binget:
          recall(take<std::uint8_t>());
          break;
        case long_binget:
          recall(take<std::uint32_t>());
          break;
        case binput:
          remember(take<std::uint8_t>());
          break;
        case long_binput:
          remember(take<std::uint32_t>());
          break;
        case memoize:
          remember(memo_.size());
          break;
        case none:
          push({});
          break;
        case newtrue:
          push(Datum::of(1));
          break;
        case newfalse:
          push(Datum::of(0));
          break;
        case binint:
          push(Datum::of(take<std::int32_t>()));
          break;
        case binint1:
          push(Datum::of(take<std::uint8_t>()));
          break;
        case binint2:
          push(Datum::of(take<std::uint16_t>()));
          break;
        case long1:
          push(long_of(take_bytes(take<std::uint8_t>())));
          break;
        case binfloat:
          take<double>();
          push({});
          break;
        case binunicode:
        case binbytes:
          push(Datum::of(take_bytes(take<std::uint32_t>())));
          break;
        case short_binunicode:
        case short_binbytes:
          push(Datum::of(take_bytes(take<std::uint8_t>())));
          break;
        case empty_dict:
          push(data_.add_container(Datum::Type::dict));
          break;
        case empty_list:
        case empty_tuple:
          push(data_.add_container(Datum::Type::list));
          break;
        case mark:
          if (marks_.size() == kMaxNesting) refuse("it is nested too deeply");
          marks_.push_back(stack_.size());
          break;
        case append:
          fill(Datum::Type::list, 1);
          break;
        case appends:
          fill(Datum::Type::list, since_mark());
          break;
        case setitem:
          fill(Datum::Type::dict, 2);
          break;
        case setitems:
          fill(Datum::Type::dict, since_mark());
          break;
        case tuple:
          make_tuple(since_mark());
          break;
        case tuple1:
          make_tuple(1);
          break;
        case tuple2:
          make_tuple(2);
          break;
        case tuple3:
          make_tuple(3);
          break;
        case proto:
          take<std::uint8_t>();
          break;
        case frame:
          take<std::uint64_t>();
          break;
        case stop:
          return top(1)[0];
        default:
          refuse_opcode(static_cast<std::uint8_t>(opcode));
      }
    }
  }

 private:
  std::string_view take_bytes(std::size_t size) {
    if (size > rest_.size()) refuse("it is truncated");
    const std::string_view bytes = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return bytes;
  }

  template <typename Value>
  Value take() {
    Value value;
    take_bytes(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  static Datum long_of(std::string_view bytes) {
    std::int64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    if (bytes.size() > sizeof value) return {};
    std::memcpy(&value, bytes.data(), bytes.size());
    return Datum::of(value);
  }

  void push(Datum datum) {
    if (stack_.size() == kMaxStack) refuse("it holds too long a list");
    stack_.push_back(datum);
  }

  std::span<const Datum> top(std::size_t count) {
    if (count > stack_.size()) refuse("it is damaged");
    return std::span(stack_).last(count);
  }

  std::size_t since_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) refuse("it is damaged");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  // Every pickler numbers them in order.
  void remember(std::size_t index) {
    if (index > memo_.size() || index == kMaxStack) refuse("it is damaged");
    if (index == memo_.size()) memo_.emplace_back();
    memo_[index] = top(1)[0];
  }

  void recall(std::size_t index) {
    if (index >= memo_.size()) refuse("it is damaged");
    push(memo_[index]);
  }

  void fill(Datum::Type type, std::size_t count) {
    const auto values = top(count + 1);
    if (values[0].type != type || (type == Datum::Type::dict && count % 2 != 0)) refuse("it is damaged");
    data_.append(values[0], values.subspan(1));
    stack_.resize(stack_.size() - count);
  }

  void make_tuple(std::size_t count) {
    const Datum tuple = data_.add_container(Datum::Type::list);
    data_.append(tuple, top(count));
    stack_.resize(stack_.size() - count);
    push(tuple);
  }

  [[noreturn]] void refuse_opcode(std::uint8_t opcode) const {
    const bool runs_code = kRunsCode.find(static_cast<char>(opcode)) != std::string_view::npos;
    throw std::runtime_error(
        fmt::format("{} (pickle opcode {:#04x} at byte {})",
                    runs_code ? "it would import or call code, which no dump does" : "it is damaged", opcode,
                    bytes_.size() - rest_.size() - 1));
  }

  std::string_view bytes_;
  std::string_view rest_;
  PlainData& data_;
  std::vector<Datum> stack_;
  std::vector<std::size_t> marks_;
  std::vector<Datum> memo_;
};

}  // namespace

Datum parse_pickle(std::string_view bytes, PlainData& data) {
  data.reset(bytes.size());
  return Unpickler(bytes, data).run();
}

}  // namespace doctor
