#pragma once

#include <span>
#include <string_view>

#include "tracer/ring/call.hpp"
#include "tracer/ring/format.hpp"
#include "tracer/ring/id_table.hpp"

namespace doctor::ring {

// Who is writing, and when.
struct Moment {
  std::uint64_t time;
  std::uint16_t thread;  // a small number from 1, unique in the process
};

// Writes one ring. Any thread may call any method at any time; none blocks, allocates or throws.
class Writer {
 public:
  // `memory` is zeroed, 64-byte aligned and ring_bytes() of a power of two long.
  Writer(std::span<std::byte> memory, const Process& process);

  // Returns the record's index.
  std::uint64_t append(const Payload& payload);

  // Returns the entry's id, or zero if there is no room. A `dispensable` entry may not use the last
  // quarter of the catalog, which is kept for those that a diagnosis needs.
  std::uint32_t add_entry(EntryKind kind, std::string_view text, bool dispensable);
  // Empty for an id of zero.
  [[nodiscard]] std::string_view entry_text(std::uint32_t id) const;

  // Fetches what issue() and a wait will touch, so that the cache misses overlap.
  void prefetch() const;
  Ticket issue(const Call& call, Moment at);
  // The position that issue() would give it.
  std::uint64_t next_position(const Call& call);
  void update_open(Ticket ticket, std::uint8_t set, std::uint8_t clear);
  void begin_wait(Ticket ticket, bool timed, Moment at);
  void end_wait(Ticket ticket, Outcome outcome, Moment at);
  void finish(Ticket ticket, Outcome outcome, Moment at);
  // The call threw before the back end took it, so its position goes to the next one.
  void withdraw(Ticket ticket, const Call& call, Moment at);
  // Nothing more will be learnt about the operation.
  void close(Ticket ticket);
  // A receive from anyone has turned out to be from `source`.
  void count_received(std::uint32_t group, std::int32_t source, std::int32_t tag);

  void enqueue(Ticket ticket, std::uint32_t queue, std::uint32_t batch, Moment at);
  void watch(std::uint32_t queue, std::uint32_t batch, Lane lane, Moment at);
  void abort(std::uint32_t queue, std::uint32_t group, Moment at);
  // Null if there is no room. It lies among the counters, and a device may write to it.
  Word* gauge(Lane lane, std::uint32_t group, std::int32_t key) { return counter({group, lane, key, 0}); }
  [[nodiscard]] std::span<Counter> counters() const { return tables_.counters; }

  void step(Moment at);
  // The phase and module that the process is in from now on. Each operation that it issues carries them.
  void set_label(std::uint32_t label, Moment at);
  // The same, where a phase begins or ends. `flags` are label flags.
  void mark_phase(std::uint32_t label, std::uint8_t flags, std::uint32_t stack, std::uint64_t graph_nodes,
                  Moment at);
  void sample(std::uint32_t parameter, std::uint32_t update, std::uint32_t step, std::uint8_t flags,
              const Fingerprint& fingerprint, Moment at);
  [[nodiscard]] std::uint64_t steps() const { return tables_.header.steps.load(std::memory_order_relaxed); }
  // For the next operations only, which spares a record: set the process's own label back after them.
  void label_operations(std::uint32_t label) { label_.store(label, std::memory_order_relaxed); }
  [[nodiscard]] std::uint32_t label() const { return label_.load(std::memory_order_relaxed); }
  void set_flags(std::uint64_t flags);
  void exit(int code, Moment at);

 private:
  void write_cell(std::uint64_t index, const Payload& payload, std::uint64_t seal);
  Word* counter(const Channel& channel);
  Word* add_counter(const Channel& channel, std::uint64_t key);
  std::uint32_t claim_open_slot(std::uint64_t id);
  void append_values(RecordType type, std::uint64_t id, const std::int64_t* values, std::uint32_t count,
                     Moment at);
  void append_event(RecordType type, std::uint64_t subject, std::uint8_t value, Moment at);
  void note_queue(RecordType type, std::uint32_t queue, std::uint64_t batch, std::uint64_t subject,
                  std::uint8_t value, Moment at);
  void note_issuer(std::uint16_t thread);

  Tables& tables_;
  std::span<Cell> cells_;
  std::atomic<std::uint32_t> label_{0};
  SplitIdTable<std::size_t{2} * kMaxCounters> counter_numbers_;
};

}  // namespace doctor::ring
