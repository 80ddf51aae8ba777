#include "analyzer/read/catalog.hpp"

#include <algorithm>
#include <boost/container/small_vector.hpp>
#include <charconv>
#include <map>

#include "analyzer/frames.hpp"
#include "analyzer/hash.hpp"

namespace doctor {
namespace {

constexpr std::int64_t kMaxRanks = 1 << 20;
constexpr std::size_t kMaxFrames = 128;

std::vector<std::int64_t> numbers_in(std::string_view text) {
  std::vector<std::int64_t> numbers;
  for (std::size_t at = 0; (at = text.find_first_not_of(": ", at)) != std::string_view::npos;) {
    std::int64_t number = 0;
    const auto [end, error] = std::from_chars(text.data() + at, text.data() + text.size(), number);
    if (error != std::errc()) break;
    numbers.push_back(number);
    at = end - text.data();
  }
  return numbers;
}

bool lists_rank(std::string_view runs, std::int64_t rank) {
  const std::vector<std::int64_t> numbers = numbers_in(runs);
  for (std::size_t i = 0; i + 2 < numbers.size(); i += 3) {
    const std::int64_t stride = std::max<std::int64_t>(numbers[i + 2], 1);
    if (numbers[i] < 0 || rank < numbers[i]) continue;
    if ((rank - numbers[i]) % stride == 0 && (rank - numbers[i]) / stride < numbers[i + 1]) return true;
  }
  return false;
}

// From `first:count:stride` runs. Empty if they are not ranks of a job of this size.
std::vector<int> members_in(const std::string& runs, int size) {
  const std::vector<std::int64_t> numbers = numbers_in(runs);
  if (std::ranges::any_of(numbers, [&](std::int64_t number) { return number < 0 || number > size; }))
    return {};
  std::vector<int> members;
  for (std::size_t i = 0; i + 2 < numbers.size(); i += 3) {
    for (std::int64_t n = 0; n < numbers[i + 1]; ++n) {
      const std::int64_t member = numbers[i] + n * numbers[i + 2];
      if (member >= size || std::ssize(members) == size) return {};
      members.push_back(static_cast<int>(member));
    }
  }
  return members;
}

// A list for each rank would grow as the square of the job's size.
std::shared_ptr<const std::vector<int>> members(const std::string& runs, const Rank& rank) {
  constexpr std::size_t kMaxLists = 1 << 16;
  thread_local std::map<std::pair<int, std::string>, std::weak_ptr<const std::vector<int>>> lists;
  if (lists.size() >= kMaxLists) lists.clear();
  auto& known = lists[{rank.identity.size, runs}];
  auto list = known.lock();
  if (!list) known = list = std::make_shared<const std::vector<int>>(members_in(runs, rank.identity.size));
  return list;
}

}  // namespace

// It points into the text.
class Catalog::Fields {
 public:
  using Values = boost::container::small_vector<std::pair<std::string_view, std::string_view>, 12>;

  explicit Fields(std::string_view text) {
    for (std::size_t equals = 0; (equals = text.find('=')) < text.size() - 1 && !text.empty();) {
      const std::size_t end = std::min(text.find('\0', equals), text.size());
      values_.emplace_back(text.substr(0, equals), text.substr(equals + 1, end - equals - 1));
      text.remove_prefix(std::min(end + 1, text.size()));
    }
  }

  [[nodiscard]] std::string text(std::string_view name) const { return std::string(find(name)); }

  template <typename Number = int>
  [[nodiscard]] Number number(std::string_view name, Number otherwise = 0) const {
    const std::string_view digits = find(name);
    std::from_chars(digits.data(), digits.data() + digits.size(), otherwise);
    return otherwise;
  }

  [[nodiscard]] const Values& all() const { return values_; }

 private:
  [[nodiscard]] std::string_view find(std::string_view name) const {
    const auto found = std::find_if(values_.rbegin(), values_.rend(),
                                    [&](const auto& field) { return field.first == name; });
    return found != values_.rend() ? found->second : "";
  }

  Values values_;
};

// Ids rise with time, and an entry refers only to earlier ones.
void Catalog::add(const std::vector<ring::Entry>& entries, Rank& rank) {
  for (const ring::Entry& entry : entries) add_entry(entry, rank);
}

void Catalog::add_entry(const ring::Entry& entry, Rank& rank) {
  const Fields fields(entry.text);
  switch (entry.kind) {
    case EntryKind::identity:
      if (fields.number("size") < 0 || fields.number("size") > kMaxRanks) break;
      rank.identity = {.rank = fields.number("rank", -1),
                       .size = fields.number("size"),
                       .attempt = fields.number("attempt"),
                       .launch = fields.text("launch"),
                       .rendezvous = fields.text("rendezvous"),
                       .host = fields.text("host"),
                       .tracer = fields.text("tracer"),
                       .torch_folder = fields.text("torch"),
                       .pid = rank.identity.pid,
                       .one_host = fields.number("one_host") != 0,
                       .will_restart = fields.number("will_restart") != 0};
      if (rank.identity.tracer == "nccl") rank.traits |= trait::kPlainNccl;
      break;
    case EntryKind::frame:
      frames_[entry.id] = {fields.text("file"), fields.number("line"), fields.text("function")};
      break;
    case EntryKind::stack:
      add_stack(entry.id, fields, rank);
      break;
    case EntryKind::label:
      labels_[entry.id] = std::make_shared<const Label>(Label{fields.text("phase"), fields.text("module")});
      break;
    case EntryKind::group:
      if (fields.text("communicator").empty()) return add_group(entry.id, fields, rank);
      return add_communicator(entry.id, fields, rank);
    case EntryKind::settings:
      for (const auto& [name, value] : fields.all()) rank.device.settings[std::string(name)] = value;
      break;
    case EntryKind::name:
      names_[entry.id] = fields.text("text");
      break;
    case EntryKind::group_end:
      for (const std::int64_t id : numbers_in(fields.text("groups"))) {
        const auto ended = std::ranges::find(rank.groups, group(static_cast<std::uint32_t>(id)), &Group::key);
        if (ended != rank.groups.end()) ended->destroyed = Time(fields.number<std::int64_t>("time"));
      }
      break;
    case EntryKind::parameter:
      rank.parameters.try_emplace(entry.id, Parameter{.name = fields.text("name"),
                                                      .orphan = fields.number("orphan") != 0,
                                                      .frozen = fields.number("frozen") != 0,
                                                      .unknown_to_ddp = fields.number("unknown_to_ddp") != 0,
                                                      .optimizer = fields.number<std::uint64_t>("optimizer"),
                                                      .elements = fields.number<std::uint64_t>("elements"),
                                                      .shard = fields.text("shard"),
                                                      .declared_by = fields.text("declared_by"),
                                                      .replicas = members(fields.text("replicas"), rank),
                                                      .stack = stack(fields.number("stack"))});
      break;
    case EntryKind::remark:
      if (!remarks_.insert(entry.id).second) break;
      rank.remarks.push_back({fields.text("topic"), fields.text("text"), fields.number<std::uint64_t>("step"),
                              stack(fields.number("stack")), stack(fields.number("raised_at"))});
      break;
    case EntryKind::exception:
      rank.exception = {Time(fields.number<std::int64_t>("time")), fields.text("type"),
                        fields.text("message"), stack(fields.number("stack"))};
      break;
  }
}

void Catalog::add_stack(std::uint32_t id, const Fields& fields, Rank& rank) {
  std::vector<const Frame*> frames;
  for (const std::int64_t frame_id : numbers_in(fields.text("frames"))) {
    const auto found = frames_.find(static_cast<std::uint32_t>(frame_id));
    if (found != frames_.end() && frames.size() < kMaxFrames) frames.push_back(&found->second);
  }
  stacks_[id] = std::make_shared<const Stack>(stack_of(frames, rank.identity.torch_folder));
  rank.traits |= stacks_[id]->traits;
}

void Catalog::add_group(std::uint32_t id, const Fields& fields, Rank& rank) {
  const std::string runs = fields.text("members");
  if (own_groups_only_ && !lists_rank(runs, rank.number())) return;
  const auto listed = members(runs, rank);
  if (listed->empty() || groups_.contains(id)) return;
  Group group{.world = fields.number("world"),
              .name = fields.text("name"),
              .description = fields.text("description"),
              .lane = fields.text("lane"),
              .members = listed,
              .stack = stack(fields.number("stack"))};
  group.key = groups_[id] =
      hash_of(group.world, group.name, runs, fields.number("occurrence"), group.lane) | 1;
  rank.groups.push_back(std::move(group));
}

void Catalog::add_communicator(std::uint32_t id, const Fields& fields, Rank& rank) {
  const Group::Place place{fields.number("place", -1), fields.number("size")};
  if (place.rank < 0 || place.rank >= place.size || groups_.contains(id)) return;
  const std::string identity = fields.text("communicator");
  groups_[id] = hash_of(identity, fields.number("occurrence")) | 1;
  rank.groups.push_back({.key = groups_[id],
                         .world = -1,
                         .name = identity,
                         .description = fields.text("description"),
                         .lane = "nccl",
                         .members = members("", rank),
                         .communicator = place});
}

std::string Catalog::name(std::uint64_t id) const {
  const auto found = names_.find(id);
  return found != names_.end() ? found->second : "an unnamed one";
}

GroupKey Catalog::group(std::uint32_t id) const {
  const auto found = groups_.find(id);
  return found != groups_.end() ? found->second : kUnknownGroup;
}

std::shared_ptr<const Stack> Catalog::stack(std::uint32_t id) const {
  const auto found = stacks_.find(id);
  return found != stacks_.end() ? found->second : nullptr;
}

std::shared_ptr<const Label> Catalog::label(std::uint64_t id) const {
  const auto found = labels_.find(id);
  return found != labels_.end() ? found->second : nullptr;
}

}  // namespace doctor
