#include "analyzer/read/log/nccl_lines.hpp"

#include <algorithm>
#include <charconv>

#include "analyzer/read/log/regex.hpp"
#include "analyzer/read/spellings.hpp"

namespace doctor {
namespace {

constexpr std::size_t kLatestCalls = 512;
constexpr std::size_t kMaxWord = 100;
constexpr auto kNone = std::string_view::npos;

// The word after `key`. Moves `text` past it.
std::string_view take_field(std::string_view& text, std::string_view key) {
  const auto at = text.find(key);
  text.remove_prefix(at != kNone ? at + key.size() : text.size());
  const std::string_view word = text.substr(0, text.find(' '));
  text.remove_prefix(word.size());
  return word;
}

template <typename Number>
bool parse(std::string_view digits, Number& number) {
  return std::from_chars(digits.data(), digits.data() + digits.size(), number).ec == std::errc();
}

// `head` ends with "host:pid:tid [device] ", and perhaps a place in NCCL's source.
std::optional<Process> process_in(std::string_view head) {
  head = head.substr(0, head.rfind(" ["));
  const auto thread = head.rfind(':');
  const auto pid = thread != kNone && thread > 0 ? head.rfind(':', thread - 1) : kNone;
  Process process;
  if (pid == kNone || !parse(head.substr(pid + 1), process.second)) return std::nullopt;
  std::size_t start = pid;
  const auto in_name = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '.' || c == '_';
  };
  while (start > 0 && pid - start < kMaxWord && in_name(head[start - 1])) --start;
  process.first = head.substr(start, pid - start);
  return process;
}

bool read_membership(const Line& line, LogFacts& facts) {
  static const Regex kComplete(
      R"(NCCL INFO .*?comm (0x[0-9a-f]{1,16}) rank (\d+) nranks (\d+) .*?(?:commId (0x[0-9a-f]{1,16}) )?- (Init|Destroy) COMPLETE)");
  const auto match = kComplete.find(line.text);
  const auto process =
      match ? process_in(line.text.substr(0, (*match)[0].data() - line.text.data())) : std::nullopt;
  if (!process || !match->rank(2) || !match->rank(3) || match->rank(2) >= match->rank(3)) return false;
  facts.keep();
  auto& memberships = facts.memberships[*process];
  if ((*match)[5] == "Init") {
    const std::uint64_t order = facts.kept;
    memberships[std::string((*match)[1])] = {
        .id = std::string((*match)[4]), .rank = *match->rank(2), .size = *match->rank(3), .order = order};
  } else if (const auto found = memberships.find((*match)[1]); found != memberships.end()) {
    found->second.destroyed = true;
    found->second.last_call = line.quote(Symptom::clean_exit);
  }
  return true;
}

}  // namespace

// Its opCount can stay at 0 within a node, so the lines are counted instead.
bool read_nccl_call(std::string_view text, const std::string& file, std::uint64_t number, LogFacts& facts) {
  constexpr std::string_view kInfo = "NCCL INFO ";
  const auto colon = text.find(": opCount ");
  const auto info = colon != kNone ? text.rfind(kInfo, colon) : kNone;
  if (info == kNone) return false;
  Membership::Call call{.kind = kind_named(text.substr(info + kInfo.size(), colon - info - kInfo.size()))};
  std::string_view rest = text.substr(colon);
  if (!is_collective(call.kind) || !parse(take_field(rest, "count "), call.count) ||
      !parse(take_field(rest, "datatype "), call.datatype) ||
      !parse(take_field(rest, "op "), call.reduction) || !parse(take_field(rest, "root "), call.root))
    return true;
  const auto process = process_in(text.substr(0, info));
  const auto memberships = process ? facts.memberships.find(*process) : facts.memberships.end();
  if (memberships == facts.memberships.end()) return true;
  const auto found = memberships->second.find(take_field(rest, "comm "));
  if (found == memberships->second.end()) return true;

  Membership& membership = found->second;
  if (membership.issued++ == 0) facts.keep(8);
  if (membership.latest.size() == kLatestCalls) membership.latest.pop_front();
  membership.latest.push_back(call);
  membership.last_call.symptom = Symptom::count;
  membership.last_call.file = file;
  membership.last_call.number = number;
  membership.last_call.text = text.substr(0, std::min<std::size_t>(text.size() - rest.size(), 4 * kMaxWord));
  return true;
}

bool read_nccl_line(const Line& line, LogFacts& facts) {
  static const Regex kNetwork =
      Regex::spaceless(R"(NET/\w+ : Got completion (?:from peer|with error)|NET/OFI .*completed with error)");
  static const Regex kClosed = Regex::spaceless("Connection closed by remote peer");
  if (contains(line.packed, "COMPLETE")) return read_membership(line, facts);
  const bool network = kNetwork.is_in(line.packed);
  if (!network && !kClosed.is_in(line.packed)) return false;
  // PyTorch repeats the last one under its own error, without saying whose it is.
  const auto warn = line.text.find("NCCL WARN");
  const auto process = warn != kNone ? process_in(line.text.substr(0, warn)) : std::nullopt;
  Event& event = facts.add(Topic::remark, network ? Symptom::network_error : Symptom::lost_peer, line);
  if (process) std::tie(event.description, event.pid) = *process;
  return true;
}

}  // namespace doctor
