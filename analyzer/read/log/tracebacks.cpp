#include "analyzer/read/log/tracebacks.hpp"

#include <algorithm>

#include "analyzer/read/log/regex.hpp"
#include "analyzer/read/spellings.hpp"
#include "analyzer/read/untraced_job.hpp"

namespace doctor {
namespace {

constexpr std::size_t kMaxFrames = 64;
constexpr std::size_t kMaxText = 400;
constexpr std::size_t kRecentEvents = 4096;

Frame frame_of(std::string_view file, std::optional<std::uint64_t> line, std::string_view function) {
  return {std::string(file.substr(0, kMaxText)), static_cast<int>(line.value_or(0) & 0x7fffffff),
          std::string(function.substr(0, kMaxText))};
}

bool is_in_c10d(const Frame& frame) {
  return contains(frame.file, "/distributed/distributed_c10d.py");
}

// The innermost call that names one, as gather_object is made of others.
OpKind kind_in(const std::deque<Frame>& frames) {
  for (const Frame& frame : frames) {
    if (const OpKind kind = is_in_c10d(frame) ? kind_named(frame.function) : OpKind::unknown;
        kind != OpKind::unknown)
      return frame.function.ends_with("_object") || frame.function.ends_with("_list") ? OpKind::unknown
                                                                                      : kind;
  }
  return OpKind::unknown;
}

std::shared_ptr<const Stack> stack_of(const std::deque<Frame>& frames) {
  return stack_from(std::vector(frames.begin(), frames.end()));
}

// Empty for the errors in which a launcher passes on its children's.
std::optional<Symptom> symptom_of(std::string_view type, std::string_view message,
                                  const std::deque<Frame>& frames) {
  static const Regex kRelayed(
      R"(^(?:ChildFailedError|CalledProcessError|Process(?:Raised|Exited)Exception|Actor\w+Error|Ray\w+Error|SystemExit)$)");
  static const Regex kOwn("unhandled cuda error|invalid (?:usage|argument)|out of memory|CUDA error");
  static const Regex kOfBackEnd(R"(NCCL [Ee]rror|NCCL communicator|[Gg]loo[/ ]|TCPStore)");
  static const Regex kOfSocket(
      "Socket Timeout|Connection (?:reset|closed|refused)|Broken pipe|[Tt]imed? ?out");
  static const Regex kTimeout("[Tt]imed? ?out");
  if (kRelayed.is_in(type)) return std::nullopt;
  if (type == "KeyboardInterrupt" || type == "SignalException" ||
      contains(message, "killed by signal: Terminated"))
    return Symptom::terminated;
  if (type.starts_with("Rendezvous")) return Symptom::lost_peer;
  // A data set's download can lose its connection too.
  const bool in_c10d = !frames.empty() && contains(frames.front().file, "/torch/distributed/");
  const bool communicating = type.starts_with("Dist") ||
                             (type == "RuntimeError" && kOfBackEnd.is_in(message)) ||
                             (in_c10d && kOfSocket.is_in(message));
  if (!communicating || kOwn.is_in(message)) return Symptom::raised;
  return kTimeout.is_in(message) ? Symptom::timeout : Symptom::lost_peer;
}

}  // namespace

bool Tracebacks::read_watchdog_stack(const Line& line, LogFacts& facts) {
  static const Regex kFrame(R"(#\d+ (\S+) from (.+):(\d+)\s*$)");
  if (contains(line.packed, "Stacktraceofthefailedcollective:")) {
    watchdog_frames_.clear();
    watchdog_event_.reset();
    for (std::size_t back = 1; back <= std::min(facts.events.size(), kRecentEvents) && !watchdog_event_;
         ++back) {
      const std::size_t i = facts.events.size() - back;
      const Event& event = facts.events[i];
      if (event.topic == Topic::work && event.speaker.rank == line.speaker.rank &&
          event.speaker.stream == line.speaker.stream)
        watchdog_event_ = i;
    }
    return true;
  }
  const auto frame =
      watchdog_event_ && watchdog_frames_.size() < kMaxFrames ? kFrame.find(line.body) : std::nullopt;
  if (!frame || *watchdog_event_ >= facts.events.size()) {
    watchdog_event_.reset();
    return false;
  }
  watchdog_frames_.push_back(frame_of((*frame)[2], frame->number(3), (*frame)[1]));
  facts.events[*watchdog_event_].operation.stack = stack_from(watchdog_frames_);
  return true;
}

bool Tracebacks::read_exception(const Line& line, LogFacts& facts) {
  static const Regex kUsual(
      R"(^\s?(?:[\w.]+\.)?(\w*(?:Error|Exception|Interrupt|Exit|Iteration))(?:: *(.*)|\s*)$)");
  static const Regex kAny(R"(^ ?(?:[\w.<>]+\.)?([A-Za-z_]\w*)(?:: *(.*))?$)");
  static const std::deque<Frame> kNoFrames;
  const auto open = open_.find({line.speaker.stream, line.speaker.rank});
  const bool has_frames = open != open_.end() && !open->second.empty();
  // PyTorch's hook for uncaught exceptions puts a space after the rank, and torchrun does not.
  if (!has_frames && !(line.speaker.rank && line.body.starts_with(' '))) return false;
  auto match = kUsual.find(line.body);
  if (!match && has_frames && line.speaker.rank && contains(line.body, ": ")) match = kAny.find(line.body);
  if (!match) return false;

  const std::deque<Frame>& frames = has_frames ? open->second : kNoFrames;
  const std::size_t first = facts.events.size();
  if (const auto symptom = symptom_of((*match)[1], (*match)[2], frames)) {
    const bool failure = *symptom == Symptom::timeout || *symptom == Symptom::lost_peer;
    Event& event = facts.add(failure ? Topic::failure : Topic::exception, *symptom, line);
    const std::string_view message = (*match)[2].substr(0, kMaxText);
    event.exception = {.type = std::string((*match)[1].substr(0, kMaxText)),
                       .message = std::string(message.substr(0, message.find_last_not_of(" \t") + 1)),
                       .stack = failure ? nullptr : stack_of(frames)};
  }
  close(line, first, facts);
  return true;
}

bool Tracebacks::read(const Line& line, LogFacts& facts) {
  static const Regex kFrame(R"re(^\s*File "(.+)", line (\d+), in (\S+))re");
  if (read_watchdog_stack(line, facts)) return true;
  if (contains(line.packed, "Traceback(mostrecentcalllast)")) {
    const auto [open, is_new] = open_.try_emplace({line.speaker.stream, line.speaker.rank});
    if (is_new) facts.keep();
    open->second.clear();
    return true;
  }
  const auto frame = contains(line.packed, "File\"") ? kFrame.find(line.body) : std::nullopt;
  const auto open = frame ? open_.find({line.speaker.stream, line.speaker.rank}) : open_.end();
  if (open == open_.end()) return read_exception(line, facts);
  open->second.push_front(frame_of((*frame)[1], frame->number(2), (*frame)[3]));
  if (open->second.size() > kMaxFrames) open->second.pop_back();
  return true;
}

void Tracebacks::close(const Line& line, std::size_t first, LogFacts& facts) {
  const auto open = open_.find({line.speaker.stream, line.speaker.rank});
  if (open == open_.end() || !(contains(line.packed, "Error") || facts.events.size() == first ||
                               !facts.events[first].exception.type.empty()))
    return;
  for (std::size_t i = first; i < facts.events.size(); ++i) {
    Event& event = facts.events[i];
    if (event.speaker.rank != line.speaker.rank || event.topic == Topic::exception) continue;
    event.operation.stack = stack_of(open->second);
    if (event.topic == Topic::failure || event.topic == Topic::unique_id)
      event.operation.kind = kind_in(open->second);
  }
  open_.erase(open);
}

}  // namespace doctor
