#include "tracer/ring/reader.hpp"

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <utility>

namespace doctor::ring {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr auto kAcquire = std::memory_order_acquire;

// A counter moves before its record is claimed, and back if the call is refused: by one for each thread.
constexpr std::uint64_t kMostThreads = 4096;
constexpr std::uint64_t kMostRecords = std::uint64_t{1} << 48;

[[gnu::always_inline]] inline std::optional<Payload> load(const Cell& cell, std::uint64_t index) {
  const std::uint64_t seal = cell.seal.load(kAcquire);
  Payload payload;
  for (std::size_t i = 0; i < payload.size(); ++i) payload[i] = cell.payload[i].load(kRelaxed);
  if (seal != seal_of(index, payload)) return std::nullopt;
  return payload;
}

const Tables* checked_tables(std::span<const std::byte> memory) {
  const auto* tables = reinterpret_cast<const Tables*>(memory.data());
  if (memory.size() < sizeof(Header) || tables->header.magic != kMagic)
    throw std::runtime_error("not a ring");
  if (tables->header.version != kVersion) {
    throw std::runtime_error("ring format " + std::to_string(tables->header.version) +
                             ", and this nccl-doctor reads format " + std::to_string(kVersion));
  }
  if (!std::has_single_bit(tables->header.capacity) || memory.size() != ring_bytes(tables->header.capacity)) {
    throw std::runtime_error("the ring is not the size that its header states");
  }
  return tables;
}

std::vector<Open> read_open(const Tables& tables) {
  std::vector<Open> open;
  for (std::uint32_t slot = 0; slot < kMaxOpen; ++slot) {
    const std::uint64_t state = tables.open_state[slot].load(kAcquire);
    if (state == 0) continue;
    const std::uint64_t id = state >> 8;
    if (const auto payload = load(tables.open_issue[slot], id - 1)) {
      open.push_back({.id = id,
                      .wait_began = tables.wait_began[slot].load(kRelaxed),
                      .wait_thread = static_cast<std::uint32_t>(tables.wait_thread[slot].load(kRelaxed)),
                      .flags = static_cast<std::uint32_t>(state & 0xff),
                      .issue = std::bit_cast<Issue>(*payload)});
    }
  }
  return open;
}

void require(bool sound) {
  if (!sound) throw Damaged();
}

}  // namespace

Reader::Reader(std::span<const std::byte> memory)
    : tables_(checked_tables(memory)),
      cells_(reinterpret_cast<const Cell*>(memory.data() + sizeof(Tables)),
             (memory.size() - sizeof(Tables)) / sizeof(Cell)),
      process_(tables_->header.process) {}

void Reader::read_records(std::vector<Record>& records) {
  const std::uint64_t head = tables_->header.head.load(kAcquire);
  const std::uint64_t oldest = head - std::min<std::uint64_t>(head, cells_.size());
  const auto take = [&](std::uint64_t index) {
    if (const auto payload = load(cells_[index & (cells_.size() - 1)], index)) {
      records.push_back({index, *payload});
    } else if (index >= oldest && index < head) {
      pending_records_.push_back(index);
    } else {
      ++lost_;
    }
  };
  for (const std::uint64_t index : std::exchange(pending_records_, {})) take(index);
  if (next_record_ < oldest) {
    lost_ += oldest - next_record_;
    next_record_ = oldest;
  }
  if (next_record_ < head) records.reserve(records.size() + (head - next_record_));
  for (; next_record_ < head; ++next_record_) take(next_record_);
}

void Reader::read_entries(std::vector<Entry>& entries) {
  const auto take = [&](std::uint64_t number) {
    const std::uint64_t place = tables_->directory[number].load(kAcquire);
    const std::uint64_t offset = place >> 32;
    const std::uint64_t size = place >> 8 & 0xffffff;
    if (place == 0) {
      pending_entries_.push_back(number);
    } else {
      entry_bytes_ += size;
      require(offset + size <= kCatalogBytes && entry_bytes_ <= kCatalogBytes);
      entries.push_back({static_cast<std::uint32_t>(number + 1), static_cast<EntryKind>(place & 0xff),
                         std::string(tables_->catalog.data() + offset, size)});
    }
  };
  for (const std::uint64_t number : std::exchange(pending_entries_, {})) take(number);
  const std::uint64_t claimed = std::min<std::uint64_t>(tables_->header.entries.load(kAcquire), kMaxEntries);
  for (; next_entry_ < claimed; ++next_entry_) take(next_entry_);
}

std::vector<Count> Reader::read_counts() {
  const std::uint64_t used = std::min<std::uint64_t>(tables_->header.counters.load(kAcquire), kMaxCounters);
  require(used >= last_counts_.size());
  last_counts_.resize(used);
  std::vector<Count> counts;
  for (std::size_t place = 0; place < used; ++place) {
    const Counter& counter = tables_->counters[place];
    const std::uint64_t issued = counter.issued.load(kAcquire);
    const std::array words{counter.channel[0].load(kRelaxed), counter.channel[1].load(kRelaxed)};
    const Count last = std::exchange(last_counts_[place], {std::bit_cast<Channel>(words), issued});
    if (last.issued != 0) {
      require(std::bit_cast<decltype(words)>(last.channel) == words);
      require(last.channel.lane > Lane::recv || issued + kMostThreads >= last.issued);
    }
    if (issued != 0) counts.push_back(last_counts_[place]);
  }
  return counts;
}

void Reader::check(const Reading& reading) const {
  const Header& header = tables_->header;
  const Totals& totals = reading.totals;
  require(header.magic == kMagic && header.process.attached_at == process_.attached_at);
  require(totals.head >= next_record_ && totals.head < kMostRecords);
  require(totals.steps >= last_totals_.steps && totals.steps <= totals.head + kMostThreads);
  require((totals.flags & last_totals_.flags) == last_totals_.flags &&
          totals.flags < process_flag::kRingDamaged);
  require(totals.exit_code <= 0xff && header.entries.load(kRelaxed) >= next_entry_);
  for (const auto& [channel, issued] : reading.counts) {
    require(channel.lane <= Lane::module);
    require(channel.lane > Lane::recv || issued <= totals.head + kMostThreads);
  }
}

// Each part is read after those that refer to it, so that whatever a record names is there too.
Reading Reader::read() {
  const Header& header = tables_->header;
  Reading reading;
  read_records(reading.records);
  reading.open = read_open(*tables_);
  reading.counts = read_counts();
  read_entries(reading.entries);
  reading.totals.lost = lost_;
  reading.totals.steps = header.steps.load(kAcquire);
  reading.totals.flags = header.flags.load(kAcquire);
  reading.totals.exit_time = header.exit_time.load(kAcquire);
  reading.totals.exit_code = header.exit_code.load(kAcquire);
  reading.totals.head = header.head.load(kAcquire);
  check(reading);
  last_totals_ = reading.totals;
  return reading;
}

}  // namespace doctor::ring
