// What every collective runs is marked hot, here and in interface.cpp, so that it is linked side by side.
#include "tracer/ring/writer.hpp"

#include <algorithm>
#include <limits>

namespace doctor::ring {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr auto kRelease = std::memory_order_release;

constexpr unsigned kSlotBits = 11;
constexpr std::uint32_t kNoSlot = (1U << kSlotBits) - 1;
static_assert(kMaxOpen <= kNoSlot);
static_assert(kMaxEntries <= std::numeric_limits<decltype(Call::label)>::max());

std::uint64_t id_of(Ticket ticket) {
  return ticket >> kSlotBits;
}

std::uint32_t slot_of(Ticket ticket) {
  return ticket & kNoSlot;
}

void store(Cell& cell, const Payload& payload, std::uint64_t seal) {
  for (std::size_t i = 0; i < payload.size(); ++i) cell.payload[i].store(payload[i], kRelaxed);
  cell.seal.store(seal, kRelease);
}

// An Event, put together in registers. Writing its fields and reading them back as words stalls the
// processor.
constexpr Payload event_words(RecordType type, std::uint64_t subject, std::uint64_t value, Moment at) {
  return {at.time, static_cast<std::uint64_t>(type) | value << 8 | std::uint64_t{at.thread} << 16, subject};
}
static_assert(event_words(RecordType::step, 1, 2, {3, 4}) ==
              std::bit_cast<Payload>(Event{
                  .time = 3, .type = RecordType::step, .value = 2, .thread = 4, .subject = 1}));

[[gnu::always_inline]] inline Channel channel_of(const Call& call) {
  if (call.kind == OpKind::send) return {call.group, Lane::send, call.peer, call.tag};
  if (call.kind == OpKind::recv) return {call.group, Lane::recv, call.peer, call.tag};
  return {call.group, Lane::collective, 0, 0};
}

bool takes_position(const Call& call) {
  return call.group != 0 && call.kind != OpKind::create_group;
}

}  // namespace

Writer::Writer(std::span<std::byte> memory, const Process& process)
    : tables_(*reinterpret_cast<Tables*>(memory.data())),
      cells_(reinterpret_cast<Cell*>(memory.data() + sizeof(Tables)),
             (memory.size() - sizeof(Tables)) / sizeof(Cell)) {
  tables_.header.magic = kMagic;
  tables_.header.version = kVersion;
  tables_.header.capacity = static_cast<std::uint32_t>(cells_.size());
  tables_.header.process = process;
}

// A cell was last touched a lap ago, and the next atomic operation would wait for it to come from memory.
[[gnu::hot]] void Writer::write_cell(std::uint64_t index, const Payload& payload, std::uint64_t seal) {
  constexpr std::uint64_t kAhead = 4;
  store(cells_[index & (cells_.size() - 1)], payload, seal);
  __builtin_prefetch(&cells_[(index + kAhead) & (cells_.size() - 1)], 1);
}

[[gnu::hot]] std::uint64_t Writer::append(const Payload& payload) {
  const std::uint64_t index = tables_.header.head.fetch_add(1, std::memory_order_acq_rel);
  write_cell(index, payload, seal_of(index, payload));
  return index;
}

std::uint32_t Writer::add_entry(EntryKind kind, std::string_view text, bool dispensable) {
  Header& header = tables_.header;
  const std::uint64_t quarters = dispensable ? 3 : 4;
  if (header.entries.load(kRelaxed) < kMaxEntries / 4 * quarters &&
      header.catalog_bytes.load(kRelaxed) + text.size() <= kCatalogBytes / 4 * quarters) {
    const std::uint64_t offset = header.catalog_bytes.fetch_add(text.size(), kRelaxed);
    const std::uint64_t number = header.entries.fetch_add(1, kRelaxed);
    if (number < kMaxEntries && offset <= kCatalogBytes - text.size()) {
      std::ranges::copy(text, tables_.catalog.begin() + offset);
      tables_.directory[number].store(offset << 32 | text.size() << 8 | static_cast<std::uint8_t>(kind),
                                      kRelease);
      return static_cast<std::uint32_t>(number + 1);
    }
  }
  if (!dispensable) set_flags(process_flag::kCatalogFull);
  return 0;
}

// The job may have overwritten the directory.
std::string_view Writer::entry_text(std::uint32_t id) const {
  const std::uint64_t place =
      id - 1 < kMaxEntries ? tables_.directory[id - 1].load(std::memory_order_acquire) : 0;
  const std::string_view catalog(tables_.catalog.data(), tables_.catalog.size());
  return catalog.substr(std::min(place >> 32, catalog.size()), place >> 8 & 0xffffff);
}

[[gnu::hot]] Word* Writer::counter(const Channel& channel) {
  const auto words = std::bit_cast<std::array<std::uint64_t, 2>>(channel);
  const std::uint64_t key = mix(mix(kMagic, words[0]), words[1]);
  if (const std::uint64_t number = counter_numbers_.get(key)) return &tables_.counters[number - 1].issued;
  return add_counter(channel, key);
}

[[gnu::cold]] Word* Writer::add_counter(const Channel& channel, std::uint64_t key) {
  const auto words = std::bit_cast<std::array<std::uint64_t, 2>>(channel);
  // A job that makes up a new tag for every message must not crowd out the collectives' counters.
  const std::uint64_t limit = channel.lane == Lane::collective ? kMaxCounters : kMaxCounters / 2;
  Word& used = tables_.header.counters;
  Word* known = used.load(kRelaxed) < limit ? counter_numbers_.find(key, true) : nullptr;
  const std::uint64_t mine = known != nullptr ? used.fetch_add(1, kRelaxed) : kMaxCounters;
  if (mine >= kMaxCounters) {
    set_flags(process_flag::kCountersFull);
    return nullptr;
  }
  tables_.counters[mine].channel[0].store(words[0], kRelaxed);
  tables_.counters[mine].channel[1].store(words[1], kRelaxed);
  // The loser of a race leaves its counter at zero, where readers ignore it.
  std::uint64_t winner = 0;
  return &tables_.counters[known->compare_exchange_strong(winner, mine + 1) ? mine : winner - 1].issued;
}

[[gnu::hot]] std::uint32_t Writer::claim_open_slot(std::uint64_t id) {
  // The first few slots stay in the cache, and are all that most jobs need.
  constexpr std::uint32_t kHotSlots = 4;
  constexpr std::uint32_t kMaxProbes = 64;
  const auto start = static_cast<std::uint32_t>(mix(0, id) >> 40);
  for (std::uint32_t probe = 0; probe < kMaxProbes; ++probe) {
    const std::uint32_t slot = probe < kHotSlots ? probe : (start + probe) % kMaxOpen;
    Word& state = tables_.open_state[slot];
    std::uint64_t free = 0;
    if (state.load(kRelaxed) == 0 && state.compare_exchange_strong(free, id << 8 | open_flag::kInCall)) {
      return slot;
    }
  }
  return kNoSlot;
}

[[gnu::hot]] void Writer::note_issuer(std::uint16_t thread) {
  Word& first = tables_.header.first_issuer;
  std::uint64_t seen = first.load(kRelaxed);
  if (seen == thread || (seen == 0 && first.compare_exchange_strong(seen, thread))) return;
  set_flags(process_flag::kSeveralIssuers);
}

[[gnu::hot]] void Writer::prefetch() const {
  __builtin_prefetch(tables_.counters.data(), 1);
  __builtin_prefetch(tables_.open_issue.data(), 1);
  __builtin_prefetch(tables_.open_state.data(), 1);
  __builtin_prefetch(tables_.wait_began.data(), 1);
  __builtin_prefetch(tables_.wait_thread.data(), 1);
  __builtin_prefetch(&tables_.header.steps);
  __builtin_prefetch(&cells_[tables_.header.head.load(kRelaxed) & (cells_.size() - 1)], 1);
}

std::uint64_t Writer::next_position(const Call& call) {
  const Word* issued = takes_position(call) ? counter(channel_of(call)) : nullptr;
  return issued != nullptr ? issued->load(kRelaxed) : kNoPosition;
}

// The counter moves first. A reader that catches us halfway then sees the operation as issued, and so
// never concludes that this rank is holding the others up.
[[gnu::hot]] Ticket Writer::issue(const Call& call, Moment at) {
  if (call.kind != OpKind::create_group) note_issuer(at.thread);
  Word* issued = takes_position(call) ? counter(channel_of(call)) : nullptr;
  const std::uint64_t position = issued != nullptr ? issued->fetch_add(1, kRelease) : kNoPosition;

  const std::uint64_t index = tables_.header.head.fetch_add(1, std::memory_order_acq_rel);
  const std::uint64_t id = index + 1;
  const std::uint32_t slot = claim_open_slot(id);
  std::uint8_t flags = call.flags;
  if (call.send_sizes != nullptr || call.recv_sizes != nullptr) flags |= op_flag::kUneven;
  if (slot == kNoSlot) flags |= op_flag::kUnlisted;
  const auto payload = std::bit_cast<Payload>(Issue{
      .time = at.time,
      .type = RecordType::issue,
      .kind = call.kind,
      .dtype = call.dtype,
      .item_size = call.item_size,
      .reduction = call.reduction,
      .flags = flags,
      .thread = at.thread,
      .group = call.group,
      .stack = call.stack,
      .position = position,
      .count = call.count,
      .peer = call.peer,
      .tag = call.tag,
      .step = static_cast<std::uint32_t>(tables_.header.steps.load(kRelaxed)),
      .label = call.label != 0 ? call.label : label(),
  });
  const std::uint64_t seal = seal_of(index, payload);
  if (slot != kNoSlot) store(tables_.open_issue[slot], payload, seal);
  write_cell(index, payload, seal);

  if (call.dimensions > 1) append_values(RecordType::shape, id, call.shape, call.dimensions, at);
  if (call.send_sizes != nullptr)
    append_values(RecordType::send_sizes, id, call.send_sizes, call.members, at);
  if (call.recv_sizes != nullptr)
    append_values(RecordType::recv_sizes, id, call.recv_sizes, call.members, at);
  return id << kSlotBits | slot;
}

[[gnu::noinline]] void Writer::append_values(RecordType type, std::uint64_t id, const std::int64_t* values,
                                             std::uint32_t count, Moment at) {
  Event event{.time = at.time,
              .type = type,
              .value = 0,
              .thread = at.thread,
              .offset = 0,
              .subject = id,
              .values = {}};
  for (; event.offset < count; event.offset += event.value) {
    event.value = static_cast<std::uint8_t>(std::min<std::size_t>(event.values.size(), count - event.offset));
    std::copy_n(values + event.offset, event.value, event.values.begin());
    append(std::bit_cast<Payload>(event));
  }
}

[[gnu::hot, gnu::flatten]] void Writer::append_event(RecordType type, std::uint64_t subject,
                                                     std::uint8_t value, Moment at) {
  append(event_words(type, subject, value, at));
}

[[gnu::hot]] void Writer::update_open(Ticket ticket, std::uint8_t set, std::uint8_t clear) {
  if (slot_of(ticket) >= kMaxOpen) return;
  Word& state = tables_.open_state[slot_of(ticket)];
  std::uint64_t seen = state.load(kRelaxed);
  while (seen >> 8 == id_of(ticket) &&
         !state.compare_exchange_weak(seen, (seen | set) & ~std::uint64_t{clear})) {
  }
}

[[gnu::hot]] void Writer::close(Ticket ticket) {
  if (slot_of(ticket) >= kMaxOpen) return;
  Word& state = tables_.open_state[slot_of(ticket)];
  std::uint64_t seen = state.load(kRelaxed);
  while (seen >> 8 == id_of(ticket) && !state.compare_exchange_weak(seen, 0)) {
  }
}

[[gnu::hot]] void Writer::begin_wait(Ticket ticket, bool timed, Moment at) {
  const std::uint8_t flags = open_flag::kWaiting | (timed ? open_flag::kTimed : 0);
  append_event(RecordType::wait_begin, id_of(ticket), flags, at);
  const std::uint32_t slot = slot_of(ticket);
  if (slot >= kMaxOpen || tables_.open_state[slot].load(kRelaxed) >> 8 != id_of(ticket)) return;
  tables_.wait_began[slot].store(at.time, kRelaxed);
  tables_.wait_thread[slot].store(at.thread, kRelaxed);
  update_open(ticket, flags, open_flag::kInCall);
}

[[gnu::hot]] void Writer::end_wait(Ticket ticket, Outcome outcome, Moment at) {
  append_event(RecordType::wait_end, id_of(ticket), static_cast<std::uint8_t>(outcome), at);
  if (outcome == Outcome::unknown) {
    update_open(ticket, 0, open_flag::kWaiting | open_flag::kTimed);
  } else {
    close(ticket);
  }
}

[[gnu::hot]] void Writer::finish(Ticket ticket, Outcome outcome, Moment at) {
  append_event(RecordType::finish, id_of(ticket), static_cast<std::uint8_t>(outcome), at);
  close(ticket);
}

void Writer::withdraw(Ticket ticket, const Call& call, Moment at) {
  finish(ticket, Outcome::raised, at);
  if (Word* issued = takes_position(call) ? counter(channel_of(call)) : nullptr)
    issued->fetch_sub(1, kRelease);
}

void Writer::count_received(std::uint32_t group, std::int32_t source, std::int32_t tag) {
  if (Word* issued = counter({group, Lane::recv, source, tag})) issued->fetch_add(1, kRelease);
}

void Writer::note_queue(RecordType type, std::uint32_t queue, std::uint64_t batch, std::uint64_t subject,
                        std::uint8_t value, Moment at) {
  append(std::bit_cast<Payload>(Event{.time = at.time,
                                      .type = type,
                                      .value = value,
                                      .thread = at.thread,
                                      .offset = queue,
                                      .subject = subject,
                                      .values = {batch}}));
}

void Writer::enqueue(Ticket ticket, std::uint32_t queue, std::uint32_t batch, Moment at) {
  note_queue(RecordType::enqueue, queue, batch, id_of(ticket), 0, at);
}

void Writer::watch(std::uint32_t queue, std::uint32_t batch, Lane lane, Moment at) {
  note_queue(RecordType::watch, queue, batch, 0, static_cast<std::uint8_t>(lane), at);
}

void Writer::abort(std::uint32_t queue, std::uint32_t group, Moment at) {
  note_queue(RecordType::abort, queue, 0, group, 0, at);
}

void Writer::step(Moment at) {
  append_event(RecordType::step, tables_.header.steps.fetch_add(1, kRelaxed) + 1, 0, at);
}

[[gnu::hot]] void Writer::set_label(std::uint32_t label, Moment at) {
  if (label_.exchange(label, kRelaxed) != label) append_event(RecordType::label, label, 0, at);
}

void Writer::mark_phase(std::uint32_t label, std::uint8_t flags, std::uint32_t stack,
                        std::uint64_t graph_nodes, Moment at) {
  label_.store(label, kRelaxed);
  append(std::bit_cast<Payload>(Event{.time = at.time,
                                      .type = RecordType::label,
                                      .value = flags,
                                      .thread = at.thread,
                                      .subject = label,
                                      .values = {stack, graph_nodes}}));
}

void Writer::sample(std::uint32_t parameter, std::uint32_t update, std::uint32_t step, std::uint8_t flags,
                    const Fingerprint& fingerprint, Moment at) {
  append(std::bit_cast<Payload>(Event{.time = at.time,
                                      .type = RecordType::sample,
                                      .value = flags,
                                      .thread = at.thread,
                                      .offset = update,
                                      .subject = std::uint64_t{step} << 32 | parameter,
                                      .values = std::bit_cast<decltype(Event::values)>(fingerprint)}));
}

void Writer::set_flags(std::uint64_t flags) {
  Word& all = tables_.header.flags;
  if ((all.load(kRelaxed) & flags) != flags) all.fetch_or(flags, kRelease);
}

void Writer::exit(int code, Moment at) {
  tables_.header.exit_code.store(static_cast<std::uint8_t>(code), kRelaxed);
  tables_.header.exit_time.store(at.time, kRelease);
}

}  // namespace doctor::ring
