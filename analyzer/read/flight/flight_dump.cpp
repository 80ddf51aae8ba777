#include "analyzer/read/flight/flight_dump.hpp"

#include <algorithm>
#include <charconv>
#include <ranges>
#include <set>
#include <stdexcept>
#include <utility>

#include "analyzer/hash.hpp"
#include "analyzer/read/spellings.hpp"
#include "analyzer/read/untraced_job.hpp"

namespace doctor {

struct FlightReader::Entry {
  Datum id, local_id, group, sequence, message_sequence, name, created, inputs, outputs, input_dtypes,
      output_dtypes, state, retired, frames;
  bool one_sequence = false;  // for collectives and messages alike
};

namespace {

constexpr std::size_t kMaxFrames = 256;
constexpr std::size_t kMaxName = 256;
constexpr std::int64_t kMaxCount = std::int64_t{1} << 62;

bool is_pickle(std::string_view bytes) {
  return bytes.size() > 1 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5;
}

std::string_view name_in(const Datum& datum) {
  return datum.text().substr(0, kMaxName);
}

std::int64_t count_in(const Datum& datum) {
  return std::clamp<std::int64_t>(datum.number().value_or(0), 0, kMaxCount);
}

// "send 0->3" and "recv 0<-3" end with the peer's rank in the group.
std::int32_t peer_in(std::string_view name) {
  const auto arrow = name.find_last_of(">-");
  std::int32_t peer = kUnknownPeer;
  if (arrow == std::string_view::npos || name.find("<--") != std::string_view::npos) return peer;
  std::from_chars(name.data() + arrow + 1, name.data() + name.size(), peer);
  return peer;
}

// The messages of a batch are never marked as done. The entry that closes the batch speaks for them.
bool close_batch(const Operation& closing, std::deque<Operation>& operations) {
  std::uint64_t next = closing.id;
  for (Operation& op : operations | std::views::reverse) {
    if (op.id + 1 != next || op.group != closing.group || !is_point_to_point(op.kind) || op.batch != 0 ||
        op.outcome == Outcome::completed)
      break;
    op.batch = static_cast<std::uint32_t>(closing.id);
    op.outcome = closing.outcome;
    next = op.id;
  }
  return next != closing.id;
}

// Such a recorder retires an operation that timed out just as it does one that finished.
void take_retired_as_completed(FlightDump& dump) {
  dump.tells_completion = false;
  for (Operation& op : dump.operations) {
    if (op.outcome == Outcome::failed && &op != &dump.operations.back()) op.outcome = Outcome::completed;
  }
}

// A group runs its collectives in order, so one that has completed speaks for those before it.
void complete_earlier(std::deque<Operation>& operations) {
  std::set<GroupKey> passed;
  GroupKey last = kUnknownGroup;
  for (Operation& op : operations | std::views::reverse) {
    if (!is_collective(op.kind)) continue;
    if (op.outcome != Outcome::completed && passed.contains(op.group)) op.outcome = Outcome::completed;
    if (op.outcome == Outcome::completed && std::exchange(last, op.group) != op.group)
      passed.insert(op.group);
  }
}

}  // namespace

GroupKey key_of_name(std::string_view name) {
  return std::hash<std::string_view>()(name);
}

bool looks_like_flight_dump(std::string_view head) {
  const auto has = [&](std::string_view word) { return head.find(word) != std::string_view::npos; };
  if (is_pickle(head)) return has("entries") || has("pg_config");
  const auto start = head.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  return start != std::string_view::npos && head[start] == '{' &&
         (has("\"pg_config\"") || has("\"comm_lib_version\"") || has("\"record_id\""));
}

FlightReader::Entry FlightReader::read_entry(const Datum& dict) {
  if (dict.type != Datum::Type::dict) throw std::runtime_error("one of its entries is not a dict");
  Entry entry;
  const auto pairs = data_.items(dict);
  for (std::size_t i = 0; i + 1 < pairs.size(); i += 2) {
    const std::string_view key = pairs[i].text();
    const auto take = [&](std::string_view wanted, Datum& field) {
      if (key == wanted) field = pairs[i + 1];
    };
    take("record_id", entry.id);
    take("pg_id", entry.local_id);
    take("process_group", entry.group);
    take("collective_seq_id", entry.sequence);
    take("seq_id", entry.sequence);
    take("p2p_seq_id", entry.message_sequence);
    take("profiling_name", entry.name);
    take("time_created_ns", entry.created);
    take("input_sizes", entry.inputs);
    take("output_sizes", entry.outputs);
    take("input_dtypes", entry.input_dtypes);
    take("output_dtypes", entry.output_dtypes);
    take("state", entry.state);
    take("retired", entry.retired);
    take("frames", entry.frames);
    entry.one_sequence = entry.one_sequence || key == "seq_id";
  }
  if (!entry.sequence.number() || entry.name.type != Datum::Type::text)
    throw std::runtime_error("one of its entries has no sequence number or no profiling_name");
  return entry;
}

void FlightReader::read_size(const Datum& tensors, Operation& op) {
  std::uint64_t hash = 0;
  const auto list = data_.items(tensors);
  for (const Datum& shape : list) {
    std::uint64_t elements = 1;
    for (const Datum& extent : data_.items(shape)) {
      elements *= count_in(extent);
      hash = hash_of(hash, count_in(extent));
    }
    op.count += elements;
  }
  if (list.size() != 1) return;
  auto& details = shapes_[hash];
  if (!details) {
    details = std::make_shared<Details>();
    for (const Datum& extent : data_.items(list[0])) details->shape.push_back(count_in(extent));
  }
  op.details = details;
}

std::shared_ptr<const Stack> FlightReader::stack_of(const Datum& frames) {
  auto list = data_.items(frames);
  list = list.first(std::min(list.size(), kMaxFrames));
  const auto frame_of = [&](const Datum& dict) {
    Frame frame{std::string(data_.at(dict, "filename").text()),
                static_cast<int>(count_in(data_.at(dict, "line"))),
                std::string(name_in(data_.at(dict, "name")))};
    data_.charge(frame.file.size() / 8);
    return frame;
  };
  std::uint64_t hash = 0;
  for (const Datum& dict : list) {
    if (dict.type != Datum::Type::dict) return nullptr;
    std::uint64_t& known = frame_hashes_[dict.container];
    if (known == 0) {
      const Frame frame = frame_of(dict);
      known = hash_of(frame.file, frame.line, frame.function) | 1;
    }
    hash = (hash ^ known) * 0x9e3779b97f4a7c15 + (hash >> 29);
  }
  const auto [stack, is_new] = stacks_.try_emplace(hash);
  if (is_new) {
    std::vector<Frame> whole;
    std::ranges::transform(list, std::back_inserter(whole), frame_of);
    stack->second = stack_from(whole);
  }
  return stack->second;
}

Operation FlightReader::operation_of(const Entry& entry) {
  const std::string_view title = name_in(entry.name);
  const std::string_view name = title.substr(title.find(':') + 1);
  auto kind = kinds_.find(name);
  if (kind == kinds_.end()) kind = kinds_.emplace(name, kind_named(name)).first;
  Operation op{.id = static_cast<std::uint64_t>(count_in(entry.id)) + 1,
               .issued = Time(count_in(entry.created)),
               .stack = stack_of(entry.frames),
               .peer = is_point_to_point(kind->second) ? peer_in(name) : kUnknownPeer,
               .kind = kind->second,
               .flags = title.starts_with("gloo") ? op_flag::kGloo : std::uint8_t{0}};
  if (entry.state.text() == "completed") {
    op.outcome = Outcome::completed;
  } else if (count_in(entry.retired) != 0) {
    op.outcome = Outcome::failed;
  }
  if (is_collective(op.kind) && count_in(entry.sequence) > 0) op.position = count_in(entry.sequence) - 1;
  if (!has_common_size(op.kind) || name.starts_with("sparse")) return op;

  const bool by_output = op.kind == OpKind::reduce_scatter;
  read_size(by_output ? entry.outputs : entry.inputs, op);
  const auto dtypes = data_.items(by_output ? entry.output_dtypes : entry.input_dtypes);
  set_dtype(dtypes.empty() ? "" : dtypes[0].text(), op);
  // The operator is not recorded. Giving one makes the dtypes count.
  if (reduces(op.kind)) op.reduction = Reduction::sum;
  return op;
}

std::shared_ptr<const std::vector<int>> FlightReader::members_of(const Datum& ranks) {
  std::string listed;
  for (const Datum& rank : data_.items(ranks)) listed += std::to_string(count_in(rank)) + ',';
  const std::string_view text = listed.empty() ? ranks.text() : listed;
  data_.charge(text.size());
  if (const auto known = members_.find(text); known != members_.end()) return known->second;
  std::vector<int> members;
  for (const char *at = text.data(), *end = at + text.size(); at < end; ++at) {
    if (*at < '0' || *at > '9') continue;
    int rank = kMaxRanks;
    at = std::from_chars(at, end, rank).ptr - 1;
    if (rank >= kMaxRanks || members.size() == kMaxRanks) throw std::runtime_error("it lists too many ranks");
    members.push_back(rank);
  }
  return members_[std::string(text)] =
             members.empty() ? nullptr : std::make_shared<const std::vector<int>>(std::move(members));
}

void FlightReader::read_groups(const Datum& root, FlightDump& dump) {
  const auto each = [&](std::string_view key, auto visit) {
    const Datum dict = data_.at(root, key);
    const auto pairs = dict.type == Datum::Type::dict ? data_.items(dict) : std::span<const Datum>();
    for (std::size_t i = 0; i + 1 < pairs.size(); i += 2) visit(pairs[i], pairs[i + 1]);
  };
  each("pg_config", [&](const Datum& name, const Datum& config) {
    dump.groups[std::string(name_in(name))] = {.description = std::string(name_in(data_.at(config, "desc"))),
                                               .members = members_of(data_.at(config, "ranks"))};
  });
  each("pg_status", [&](const Datum& id, const Datum& status) {
    dump.counters[count_in(id)] = {data_.at(status, "last_enqueued_collective").number().value_or(-1),
                                   data_.at(status, "last_completed_collective").number().value_or(-1)};
  });
}

FlightDump FlightReader::read(std::string_view bytes) {
  const Datum root = is_pickle(bytes) ? parse_pickle(bytes, data_) : parse_json(bytes, data_);
  const Datum entries = data_.at(root, "entries");
  if (entries.type != Datum::Type::list && data_.at(root, "pg_config").type != Datum::Type::dict)
    throw std::runtime_error("it is not a Flight Recorder dump");
  frame_hashes_.assign(data_.containers(), 0);
  FlightDump dump;
  read_groups(root, dump);

  std::uint64_t next_id = 1;
  bool any_completed = false;
  std::vector<Operation*> counted_as_done;
  for (const Datum& dict : data_.items(entries)) {
    const Entry entry = read_entry(dict);
    Operation op = operation_of(entry);
    if (op.id < next_id) throw std::runtime_error("its entries are out of order");
    if (std::exchange(next_id, op.id + 1) != op.id) dump.whole_from = op.id;
    dump.gloo = dump.gloo || op.has(op_flag::kGloo);
    any_completed = any_completed || op.outcome == Outcome::completed;

    // PyTorch 2.3 has only the local id, which is the same on every rank for the default group alone.
    const auto names = data_.items(entry.group);
    if (names.empty() && count_in(entry.local_id) != 0) {
      op.position = kNoPosition;
      dump.operations.push_back(std::move(op));
      continue;
    }
    const std::string name(names.empty() ? "0" : name_in(names[0]));
    FlightGroup& group = dump.groups[name];
    if (!group.local_id && names.size() > 1) group.description = name_in(names[1]);
    group.local_id = count_in(entry.local_id);
    op.group = key_of_name(name);
    const std::uint64_t sequence = count_in(entry.sequence);
    const std::uint64_t before = std::exchange(group.issued, sequence).value_or(sequence);
    const std::uint64_t previous_id = std::exchange(group.last_id, op.id);
    if (is_point_to_point(op.kind)) {
      group.has_messages = true;
      // Unless an entry of the group is missing before it, only the message can have moved the count.
      if (entry.one_sequence || (sequence > before && previous_id >= dump.whole_from))
        group.messages_take_positions = true;
    } else if (op.kind == OpKind::unknown && close_batch(op, dump.operations)) {
      continue;
    } else if (!dump.operations.empty() && op.position != kNoPosition &&
               dump.operations.back().position == op.position && dump.operations.back().group == op.group) {
      // Coalesced collectives share a position, and the last entry stands for them all.
      dump.operations.pop_back();
    }
    dump.operations.push_back(std::move(op));
    if (Operation& added = dump.operations.back(); is_point_to_point(added.kind) && !dump.gloo) {
      const auto counters = dump.counters.find(*group.local_id);
      if (counters != dump.counters.end() && count_in(entry.message_sequence) <= counters->second.completed)
        counted_as_done.push_back(&added);
    }
  }
  // A dump of pending entries has the messages of finished batches, without the entries that closed them.
  for (Operation* message : counted_as_done) {
    if (message->batch == 0 && !any_completed) message->outcome = Outcome::completed;
  }
  if (dump.gloo && !any_completed) take_retired_as_completed(dump);
  if (!dump.gloo) complete_earlier(dump.operations);
  return dump;
}

}  // namespace doctor
