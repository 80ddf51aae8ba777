#include "analyzer/read/log/pytorch_lines.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "analyzer/read/log/regex.hpp"
#include "analyzer/read/spellings.hpp"

namespace doctor {
namespace {

// An id is the process's own count of its groups, so only 0 means the same everywhere. A GUID is shared.
void take_group(std::string_view packed, Event& event) {
  static const Regex kGroup =
      Regex::spaceless(R"(\[PG (?:ID)? (\d+) (?:PG GUID (\w{1,64}?))? (?:\(([^()]{0,100})\))? Rank (\d+)\])");
  static const Regex kRank = Regex::spaceless(R"(\[Rank (\d+)\])");
  if (const auto match = kGroup.find(packed)) {
    const std::string_view name = (*match)[2];
    const bool is_default =
        (*match)[3] == "default_pg" || name == "0" || (name.empty() && (*match)[1] == "0");
    event.group = is_default ? "0" : name;
    event.description = (*match)[3];
    event.group_rank = match->rank(4);
  } else if (const auto rank = kRank.find(packed)) {
    event.group_rank = rank->rank(1);
  }
}

void take_sizes(std::uint64_t in, std::uint64_t out, Event& event) {
  Operation& op = event.operation;
  constexpr std::uint64_t kNotASize = std::uint64_t{1} << 62;
  if (!has_common_size(op.kind) || in >= kNotASize || out >= kNotASize) return;
  op.count = op.kind == OpKind::reduce_scatter ? out : in;
  op.item_size = 1;
  const bool in_parts = op.kind == OpKind::all_gather || op.kind == OpKind::reduce_scatter;
  if (in_parts && op.count > 0 && std::max(in, out) % op.count == 0)
    event.group_size = std::max(in, out) / op.count;
}

bool read_work(const Line& line, LogFacts& facts) {
  static const Regex kWork = Regex::spaceless(
      R"(WorkNCCL\(SeqNum=(\d+), OpType=(\w+), (?:NumelIn=(\d+), NumelOut=(\d+),)? .{0,200}?Timeout\(ms\)=(\d+)\))"
      R"((?:ran for (\d+) milli)?)");
  const auto match = kWork.find(line.packed);
  if (!match || match->number(1).value_or(0) == 0) return false;
  const bool timed_out = contains(line.packed, "operationtimeout") || contains(line.packed, "timedout");
  if (!timed_out && !contains(line.packed, "exception")) return false;
  // Such an error is the rank's own.
  if (!timed_out && contains(match->rest, "unhandledcudaerror")) return false;
  Event& event = facts.add(Topic::work, timed_out ? Symptom::timeout : Symptom::lost_peer, line);
  take_group(line.packed, event);
  event.sequence = *match->number(1);
  event.operation.kind = kind_named((*match)[2]);
  if (match->number(3) && match->number(4)) take_sizes(*match->number(3), *match->number(4), event);
  constexpr std::uint64_t kLongestWait = std::uint64_t{1} << 40;
  if (timed_out)
    event.waited = std::chrono::milliseconds(
        std::min(match->number(6).value_or(match->number(5).value_or(0)), kLongestWait));
  return true;
}

bool read_work_status(const Line& line, LogFacts& facts) {
  static const Regex kStatus = Regex::spaceless(
      R"((?:Timeout at NCCL work|detected by watchdog at work (?:sequence id)?): (\d+),? (?:PG status:)? )"
      R"(last enqueued (?:NCCL)? work: (\d+),)");
  const auto match = kStatus.find(line.packed);
  if (!match || match->number(1).value_or(0) == 0) return false;
  Event& event = facts.add(Topic::work_status, Symptom::timeout, line);
  take_group(line.packed, event);
  event.sequence = *match->number(1);
  event.enqueued = match->number(2);
  return true;
}

// The rank that such a line says the signal came from is only one that timed out.
bool read_dump_signal(const Line& line, LogFacts& facts) {
  static const Regex kSignal =
      Regex::spaceless(R"(Received a .{0,20}(?:signal|timeout).{0,200}Last enqueued NCCL work: (-1|\d+), )"
                       R"(last completed NCCL work: (-1|\d+)\D)");
  const std::string ended = line.packed + '.';
  const auto match = kSignal.find(ended);
  if (!match) return false;
  Event& event = facts.add(Topic::group_status, Symptom::count, line);
  take_group(line.packed, event);
  event.enqueued = match->number(1).value_or(0);
  if (const std::uint64_t completed = match->number(2).value_or(0); completed < event.enqueued)
    event.sequence = completed + 1;
  return true;
}

bool read_fingerprints(const Line& line, LogFacts& facts) {
  static const Regex kFingerprint = Regex::spaceless(
      R"(Rank (\d+) is running (?:inconsistent)? collective: CollectiveFingerPrint\((?:SequenceNumber=(\d+),?)? )"
      R"(OpType=([A-Z_]+) (?:, TensorShape=\[([\d,]*)\], TensorDtypes=(\w+))?)");
  static const Regex kExtent(R"(\d+)");
  if (!contains(line.packed, "Detectedmismatchbetweencollectives")) return false;
  facts.add(Topic::remark, Symptom::mismatch, line);
  bool own = true;
  for (auto match = kFingerprint.find(line.packed); match; match = kFingerprint.find(match->rest)) {
    Event& event = facts.add(Topic::fingerprint, Symptom::mismatch, line);
    event.group_rank = match->rank(1);
    if (!std::exchange(own, false)) event.speaker = {.stream = line.speaker.stream};
    event.sequence = match->number(2).value_or(0) + 1;
    Operation& op = event.operation;
    op.kind = kind_named((*match)[3]);
    if ((*match)[5].empty() || !has_common_size(op.kind)) continue;
    op.details = std::make_shared<Details>();
    op.count = 1;
    for (auto extent = kExtent.find((*match)[4]); extent; extent = kExtent.find(extent->rest)) {
      op.details->shape.push_back(static_cast<std::int64_t>(extent->number(0).value_or(0)));
      op.count *= extent->number(0).value_or(0);
    }
    set_dtype((*match)[5], op);
    if (reduces(op.kind)) op.reduction = Reduction::sum;
  }
  return true;
}

bool read_unique_id(const Line& line, LogFacts& facts) {
  static const Regex kWait = Regex::spaceless(
      R"(\[(\d+)\] is setting up NCCL communicator and retr\w+ ncclUniqueId from \[0\].*?by key '([^']*)'.*got error:(.+))");
  const auto match = kWait.find(line.packed);
  if (!match) return false;
  const bool timed_out = contains((*match)[3], "imeout");
  // A key with a colon is that of two ranks' own communicator, in which they are 0 and 1.
  const bool of_group = timed_out && !contains((*match)[2], ":");
  Event& event = facts.add(of_group ? Topic::unique_id : Topic::failure,
                           timed_out ? Symptom::timeout : Symptom::lost_peer, line);
  if (of_group) event.group_rank = match->rank(1);
  return true;
}

bool read_monitored_barrier(const Line& line, LogFacts& facts) {
  static const Regex kFailed =
      Regex::spaceless(R"(\[Rank 0\]: Ranks? ([\d,]+) failed to pass monitoredBarrier)");
  const auto match = kFailed.find(line.packed);
  if (!match) return false;
  Event& event = facts.add(Topic::barrier_check, Symptom::timeout, line);
  event.group_rank = 0;
  event.operation.kind = OpKind::monitored_barrier;
  event.others = ranks_in((*match)[1]);
  facts.keep(event.others.size() / 64);
  return true;
}

bool read_desync_report(const Line& line, LogFacts& facts) {
  static const Regex kRanks = Regex::spaceless(
      R"(\[([\d,]+)\] (?:finished collective #(\d+), but didn't join|joined but didn't finish collective #(\d+)))");
  // A list of one rank looks like a line's number, which the body has lost.
  const std::string whole = without_spaces(line.text);
  const auto match = kRanks.find(whole);
  if (!match) return false;
  const bool inside = (*match)[2].empty();
  Event& event = facts.add(inside ? Topic::desync_inside : Topic::desync_behind, Symptom::count, line);
  event.sequence = match->number(inside ? 3 : 2).value_or(0);
  event.others = ranks_in((*match)[1]);
  facts.keep(event.others.size() / 64);
  return true;
}

// The watchdog is only the thread that met it.
bool read_device_error(const Line& line, LogFacts& facts) {
  static const Regex kError(
      R"((?:terminated with exception|async exception|NCCL errors): +(CUDA error.*|.*unhandled cuda error.*))");
  const auto match = kError.find(line.body);
  if (!match) return false;
  Event& event = facts.add(Topic::exception, Symptom::raised, line);
  take_group(line.packed, event);
  event.exception = {.type = "DistBackendError", .message = std::string((*match)[1].substr(0, 400))};
  if (contains(line.body, "terminated with")) facts.add(Topic::remark, Symptom::failed, line);
  return true;
}

struct Phrase {
  Topic topic;
  Symptom symptom;
  Regex words;
};

bool read_phrase(const Line& line, LogFacts& facts) {
  using enum Symptom;
  static const std::array kPhrases{
      Phrase{Topic::remark, mismatch,
             Regex::spaceless(
                 R"(op\.preamble\.length <= op\.nbytes|Message truncated : received \d+ bytes instead|)"
                 R"(collective mismatch error, local size)")},
      Phrase{Topic::remark, stuck_watchdog,
             Regex::spaceless(
                 "watchdog got stuck for|Heartbeat monitor timed out|Could not acquire GIL within")},
      Phrase{Topic::remark, rendezvous,
             Regex::spaceless(
                 "waiting for clients\\. \\d+/\\d+ clients joined|Timed out initializing process group|"
                 "RendezvousTimeoutError|client socket has timed out after|"
                 "server socket has failed to listen on any")},
      Phrase{Topic::failure, timeout,
             Regex::spaceless(
                 R"(Timed out waiting \d+ms for (?:recv|send) operation|Error: wait timeout after \d+ms)")},
      Phrase{
          Topic::failure, lost_peer,
          Regex::spaceless(
              R"(\.cc:\d+\] (?:(?:Read|Write|writev?) .{0,80}(?:Connection reset|Broken pipe)|)"
              R"(Connection closed by peer|Socket closed)|successfully reached monitoredBarrier|)"
              R"(NCCL communicator was aborted on rank \d+\. ?(?:$|[^O])|remote process exited or there was)")},
  };
  const auto* phrase =
      std::ranges::find_if(kPhrases, [&](const Phrase& one) { return one.words.is_in(line.packed); });
  if (phrase == kPhrases.end()) return false;
  Event& event = facts.add(phrase->topic, phrase->symptom, line);
  if (phrase->symptom == stuck_watchdog) take_group(line.packed, event);
  return true;
}

struct Reader {
  std::string_view word;  // without which the line is not for it
  bool (*read)(const Line&, LogFacts&);
};

constexpr std::array kReaders{
    Reader{"WorkNCCL(", read_work},
    Reader{"lastenqueued", read_work_status},
    Reader{"Lastenqueued", read_dump_signal},
    Reader{"mismatch", read_fingerprints},
    Reader{"ncclUniqueId", read_unique_id},
    Reader{"monitoredBarrier", read_monitored_barrier},
    Reader{"butdidn't", read_desync_report},
    Reader{"error", read_device_error},
    Reader{"", read_phrase},
};

}  // namespace

bool read_pytorch_line(const Line& line, LogFacts& facts) {
  return std::ranges::any_of(kReaders, [&](const Reader& reader) {
    return contains(line.packed, reader.word) && reader.read(line, facts);
  });
}

}  // namespace doctor
