#include "analyzer/read/rank_decoder.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <ranges>

namespace doctor {
namespace {

Time time_of(std::uint64_t nanoseconds) {
  constexpr std::uint64_t kLatest = std::uint64_t{1} << 62;  // leaves room for sums and differences
  return Time(std::min(nanoseconds, kLatest));
}

// Nearly every record is about one of the last few operations, which are still in the cache.
std::deque<Operation>::iterator place_of(std::deque<Operation>& history, std::uint64_t id) {
  constexpr int kRecent = 8;
  auto place = history.end();
  for (int tried = 0; tried < kRecent; ++tried, --place) {
    if (place == history.begin() || std::prev(place)->id < id) return place;
  }
  return std::ranges::lower_bound(history.begin(), place, id, {}, &Operation::id);
}

Operation* find(Rank& rank, std::uint64_t id) {
  if (!rank.history.empty() && rank.history.back().id == id) return &rank.history.back();
  const auto place = place_of(rank.history, id);
  return place != rank.history.end() && place->id == id ? &*place : nullptr;
}

// Values that have not arrived are -1.
void add_values(const ring::Event& event, Operation& op, int world_size) {
  constexpr std::size_t kMaxDimensions = 64;
  const std::size_t count = std::min<std::size_t>(event.value, event.values.size());
  const std::size_t end = event.offset + count;
  if (end > (event.type == ring::RecordType::shape ? kMaxDimensions : static_cast<std::size_t>(world_size)))
    return;
  if (!op.details) op.details = std::make_shared<Details>();
  auto& values = event.type == ring::RecordType::shape        ? op.details->shape
                 : event.type == ring::RecordType::send_sizes ? op.details->send_sizes
                                                              : op.details->recv_sizes;
  values.resize(std::max(values.size(), end), -1);
  std::copy_n(event.values.begin(), count, values.begin() + event.offset);
}

// The earliest samples date a fault, and the latest show whether it lasts.
void add_sample(const ring::Event& event, Rank& rank) {
  constexpr std::ptrdiff_t kKeptAtEachEnd = 16;
  const auto parameter = rank.parameters.find(static_cast<std::uint32_t>(event.subject));
  if (parameter == rank.parameters.end()) return;
  auto& samples = parameter->second.samples;
  if (!samples.empty() && samples.back().update >= event.offset) return;
  samples.push_back({event.offset, static_cast<std::uint32_t>(event.subject >> 32), event.value,
                     std::bit_cast<Fingerprint>(event.values)});
  if (std::ssize(samples) > 2 * kKeptAtEachEnd) samples.erase(samples.begin() + kKeptAtEachEnd);
}

void apply_probe(const Probe& probe, const ring::Totals& totals, Rank& rank) {
  rank.steps = totals.steps;
  rank.flags = totals.flags;
  rank.lost_records = totals.lost;
  rank.observed = time_of(probe.observed);
  rank.unchanged_for = time_of(probe.unchanged_for);
  rank.state = probe.state;
  if (probe.state == ProcessState::stopped) rank.last_seen_stopped = rank.observed;
  if (totals.exit_time != 0) {
    rank.exit_called = time_of(totals.exit_time);
    rank.exit_code = static_cast<int>(totals.exit_code & 0xff);
  }
  if (probe.state != ProcessState::ended) return;
  rank.ended = probe.ended != 0 ? time_of(probe.ended) : rank.exit_called;
  rank.oom_killed = probe.oom_killed != 0;
  if (probe.wait_status < 0) return;
  if (WIFSIGNALED(probe.wait_status)) {
    rank.signal = WTERMSIG(probe.wait_status);
    rank.exit_code.reset();
  } else {
    rank.exit_code = WEXITSTATUS(probe.wait_status);
  }
}

// A failed future wakes its waiter before its callback records the failure, so a rank that exits at once may
// leave only Gloo's error. Without the failure, that would read as the rank's own crash. Only Gloo's
// collectives have that callback: any other failure is recorded by the wait that it ends.
void infer_failure(Rank& rank) {
  if (!rank.exception || rank.exception->time > rank.observed ||
      rank.exception->message.find("gloo/transport/") == std::string::npos) {
    return;
  }
  const auto has_just_failed = [&](const Operation& op) {
    return op.outcome == Outcome::failed && op.ended >= rank.last_progress;
  };
  if (std::ranges::any_of(rank.history, has_just_failed)) return;
  const auto unfinished = std::ranges::find_if(rank.history, [&](const Operation& op) {
    return op.has(op_flag::kGloo) && is_collective(op.kind) && op.outcome == Outcome::unknown &&
           std::ranges::count(rank.open, op.id,
                              [](const OpenOperation& open) { return open.operation.id; }) != 0;
  });
  if (unfinished == rank.history.end()) return;
  unfinished->outcome = Outcome::failed;
  unfinished->ended = rank.exception->time;
  std::erase_if(rank.open, [&](const OpenOperation& open) { return open.operation.id == unfinished->id; });
}

// What came before still counts, as that of any rank whose evidence stops early.
void leave_off(Rank& rank) {
  rank.flags |= process_flag::kRingDamaged;
  rank.current = false;
  rank.state = ProcessState::unknown;
}

}  // namespace

RankDecoder::RankDecoder(std::size_t ranks)
    : history_(history_of_each(ranks)), catalog_(ranks > kRanksKeptWhole) {}

void RankDecoder::insert(Operation op, Rank& rank) const {
  rank.last_progress = std::max(rank.last_progress, op.issued);
  const auto place = place_of(rank.history, op.id);
  if (place == rank.history.end()) {
    rank.history.push_back(std::move(op));
  } else if (place->id != op.id) {
    rank.history.insert(place, std::move(op));
  }
  if (rank.history.size() > history_) rank.history.pop_front();
}

Operation RankDecoder::decode(std::uint64_t id, const ring::Issue& issue) const {
  const GroupKey group = catalog_.group(issue.group);
  return {.id = id,
          .group = group,
          .position = group != kUnknownGroup ? issue.position : kNoPosition,
          .count = issue.count,
          .issued = time_of(issue.time),
          .stack = catalog_.stack(issue.stack),
          .label = catalog_.label(issue.label),
          .peer = issue.peer,
          .tag = issue.tag,
          .step = issue.step,
          .thread = issue.thread,
          .kind = issue.kind,
          .dtype = issue.dtype,
          .item_size = issue.item_size,
          .reduction = issue.reduction,
          .flags = issue.flags};
}

void RankDecoder::apply_record(const ring::Record& record, Rank& rank) {
  using enum ring::RecordType;
  const auto event = std::bit_cast<ring::Event>(record.payload);
  const Time time = time_of(event.time);
  if (event.type == issue)
    return insert(decode(record.index + 1, std::bit_cast<ring::Issue>(record.payload)), rank);
  if (event.type == sample) return add_sample(event, rank);
  if (event.type == enqueue || event.type == watch || event.type == abort)
    return device_.apply_record(event, time, catalog_, rank);
  if (event.type == label) {
    label_ = event.subject;
    return;
  }
  if (event.type == step) rank.last_progress = std::max(rank.last_progress, time);

  Operation* op = event.type != step ? find(rank, event.subject) : nullptr;
  if (event.type == shape || event.type == send_sizes || event.type == recv_sizes) {
    if (op != nullptr) add_values(event, *op, rank.identity.size);
  } else if (event.type == wait_begin) {
    if (op != nullptr && op->has(op_flag::kUnlisted) && op->outcome == Outcome::unknown) {
      unlisted_[op->id] = {*op, event.value, event.thread, time};
    }
  } else if (event.type == wait_end || event.type == finish) {
    if (!unlisted_.empty()) unlisted_.erase(event.subject);
    const auto outcome = static_cast<Outcome>(event.value);
    if (outcome == Outcome::completed) rank.last_progress = std::max(rank.last_progress, time);
    if (op != nullptr && op->outcome == Outcome::unknown && outcome != Outcome::unknown) {
      op->outcome = outcome;
      op->ended = time;
    }
  }
}

// A few records may be missing only because their writers had not finished them.
void RankDecoder::digest(const ring::Record& record, bool lost_some, Rank& rank) {
  constexpr std::uint64_t kMostUnfinished = 64;
  if (record.index < next_index_ && unfinished_.erase(record.index) == 0) return;
  if (record.index > next_index_ &&
      (lost_some || record.index - next_index_ + unfinished_.size() > kMostUnfinished)) {
    digester_.note_loss(rank);
    unfinished_.clear();
  } else {
    for (std::uint64_t index = next_index_; index < record.index; ++index) unfinished_.insert(index);
  }
  const auto event = std::bit_cast<ring::Event>(record.payload);
  digester_.add(event, time_of(event.time), catalog_, rank);
}

void RankDecoder::apply_open(const std::vector<ring::Open>& table, Rank& rank) {
  rank.open.clear();
  for (const ring::Open& open : table) {
    const Operation listed = decode(open.id, open.issue);
    insert(listed, rank);
    const Operation* known = find(rank, open.id);
    if (known != nullptr && known->outcome != Outcome::unknown) continue;
    rank.open.push_back({known != nullptr ? *known : listed, static_cast<std::uint8_t>(open.flags),
                         static_cast<std::uint16_t>(open.wait_thread), time_of(open.wait_began)});
  }
  std::ranges::copy(unlisted_ | std::views::values, std::back_inserter(rank.open));
}

void RankDecoder::apply(const ring::Process& process, const Look& look, Rank& rank) {
  rank.identity.pid = process.pid;
  rank.started = time_of(process.attached_at);
  rank.last_progress = std::max(rank.last_progress, rank.started);
  catalog_.add(look.reading.entries, rank);
  // The end of one of those waits may be among what was lost.
  const bool lost_some = look.probe && look.reading.totals.lost > rank.lost_records;
  if (lost_some) unlisted_.clear();
  for (const ring::Record& record : look.reading.records) {
    if (record.index > next_index_ && (lost_some || rank.lost_records > 0))
      rank.whole_from = record.index + 1;
    digest(record, lost_some, rank);
    next_index_ = std::max(next_index_, record.index + 1);
    apply_record(record, rank);
  }
  const auto module = std::ranges::find(look.reading.counts, Lane::module,
                                        [](const ring::Count& count) { return count.channel.lane; });
  rank.label = catalog_.label(module != look.reading.counts.end() ? module->issued : label_);
  if (look.inspection) rank.inspection = look.inspection;
  rank.current = look.probe.has_value();
  if (!look.probe) return;
  if ((look.reading.totals.flags & process_flag::kRingDamaged) != 0) return leave_off(rank);

  // A dump keeps one look in twenty, so a device may have moved well before this one.
  if (device_.apply_gauges(look.reading.counts, catalog_, rank))
    rank.last_progress =
        std::max(rank.last_progress, time_of(look.probe->observed) - time_of(look.probe->unchanged_for));
  apply_open(look.reading.open, rank);
  rank.issued.clear();
  for (const auto& [channel, issued] : look.reading.counts) {
    if (channel.lane > Lane::recv) continue;
    rank.issued[{catalog_.group(channel.group), channel.lane, channel.peer, channel.tag}] = issued;
  }
  apply_probe(*look.probe, look.reading.totals, rank);
  infer_failure(rank);
}

}  // namespace doctor
