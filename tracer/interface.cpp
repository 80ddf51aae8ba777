#include "tracer/interface.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <exception>
#include <string>

#include "tracer/breakpoint.hpp"
#include "tracer/entry_text.hpp"
#include "tracer/ring/fingerprint.hpp"
#include "tracer/ring/id_cache.hpp"
#include "tracer/ring/mapping.hpp"
#include "tracer/ring/proc_stat.hpp"
#include "tracer/ring/writer.hpp"
#include "tracer/say.hpp"

namespace {

using doctor::Ticket;
namespace ring = doctor::ring;

// On one page, for the TLB's sake.
struct alignas(4096) Tracer {
  Tracer(const std::string& path, const ring::Process& process)
      : mapping(ring::Mapping::create(path, ring::ring_bytes(ring::kDefaultCapacity))),
        writer(mapping.bytes(), process) {}

  ring::Mapping mapping;
  std::atomic<bool> traces_c10d{false};
  const bool may_break = std::getenv("NCCL_DOCTOR_BREAK") != nullptr;
  ring::Writer writer;
  ring::SplitIdTable<std::size_t{2} * ring::kMaxEntries> entries;
  ring::SplitIdTable<ring::kMaxCounters> groups;
  ring::IdCache recent_entries;
};
static_assert(sizeof(Tracer) == alignof(Tracer));

// Never freed: another thread may be writing until the process is gone.
std::atomic<Tracer*> current{nullptr};
std::atomic<bool> tried_to_open{false};
std::atomic<bool> program_marks_steps{false};

// Its pages take memory only once they are written to.
constinit ring::IdTable<std::size_t{1} << 17> modules_of_objects;

thread_local doctor::CallInProgress in_progress;

void leave_call(Ticket ticket) {
  if (in_progress.ticket == ticket) in_progress = {};
}

Tracer* tracer() {
  return current.load(std::memory_order_acquire);
}

[[gnu::hot]] ring::Moment moment() {
  static std::atomic<std::uint32_t> threads{0};
  thread_local std::uint16_t thread = 0;
  if (thread == 0) thread = static_cast<std::uint16_t>(threads.fetch_add(1) % 0xffff + 1);
  return {ring::now(), thread};
}

template <typename Write>
void with_writer(Ticket ticket, Write write) {
  Tracer* active = tracer();
  if (active != nullptr && ticket != 0) write(active->writer);
}

[[gnu::cold]] std::uint32_t add_label(std::string_view label_of_phase, const char* module,
                                      std::uint64_t key) {
  try {
    const std::string_view phase =
        label_of_phase.empty() ? "phase=other" : label_of_phase.substr(0, label_of_phase.find('\0'));
    const std::string text = std::string(phase) + '\0' + doctor::tracer::field("module", module);
    return nccl_doctor_add_entry(doctor::EntryKind::label, text.data(), text.size(), true, key);
  } catch (const std::bad_alloc&) {
    return 0;
  }
}

// A DataLoader worker is a fork of its rank, and is not that rank.
void forget_ring() {
  current.store(nullptr);
}

// One process speaks for all of the host's. A folder takes no room, even where a file would.
void say_untraced(const std::string& rings, const std::string& why) {
  if (mkdir((rings + "/untraced").c_str(), 0700) != 0 && errno == EEXIST) return;
  doctor::tracer::say("some processes run untraced: " + why +
                      ". Each needs 4 MiB; set NCCL_DOCTOR_SHM to a folder with room.");
}

// For a program that only marks steps, the launcher's variables are all there is to go by.
void open_for_steps() {
  using namespace doctor::tracer;
  if (!nccl_doctor_open()) return;
  add_entry(doctor::EntryKind::identity,
            field("rank", first_variable({"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}, "0")) +
                field("size", first_variable(
                                  {"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS"}, "1")) +
                launch_fields() + field("tracer", "steps"));
}

}  // namespace

bool nccl_doctor_open() {
  const char* folder = std::getenv("NCCL_DOCTOR_RINGS");
  if (folder == nullptr) return false;
  if (!tried_to_open.exchange(true)) {
    pthread_atfork(nullptr, nullptr, forget_ring);
    on_exit([](int code, void* /*unused*/) { nccl_doctor_record_exit(code); }, nullptr);
  }
  nccl_doctor_record_exit(0);  // a process that opens a second ring has left the job of its first
  forget_ring();
  try {
    const auto stat = ring::read_proc_stat(getpid());
    const ring::Process process{.pid = getpid(),
                                .start_ticks = stat ? stat->start_ticks : 0,
                                .pid_namespace = ring::pid_namespace(),
                                .attached_at = ring::now()};
    const std::string stem =
        std::string(folder) + '/' + std::to_string(process.pid) + '-' + std::to_string(process.attached_at);
    auto* opened = new Tracer(stem + ".new", process);
    madvise(opened->mapping.bytes().data(), opened->mapping.bytes().size(), MADV_DONTFORK);
    // Or the ring's first lap would take a page fault at every 64th record.
    madvise(opened->mapping.bytes().data(), opened->mapping.bytes().size(), MADV_POPULATE_WRITE);
    current.store(opened, std::memory_order_release);
    std::filesystem::rename(stem + ".new", stem + ".ring");
  } catch (const std::exception& error) {
    say_untraced(folder, error.what());
  }
  return nccl_doctor_is_open();
}

bool nccl_doctor_is_open() {
  return tracer() != nullptr;
}

[[gnu::hot]] bool nccl_doctor_prepare_issue() {
  Tracer* active = tracer();
  if (active != nullptr) active->writer.prefetch();
  return active != nullptr;
}

std::uint32_t nccl_doctor_add_entry(doctor::EntryKind kind, const char* text, std::size_t size,
                                    bool dispensable, std::uint64_t key) {
  Tracer* active = tracer();
  if (active == nullptr) return 0;
  const std::uint32_t id = active->writer.add_entry(kind, {text, size}, dispensable);
  if (key != 0 && id != 0) active->entries.set(key, id);
  if (kind == doctor::EntryKind::identity) doctor::tracer::arm_breakpoint({text, size});
  return id;
}

[[gnu::hot]] std::uint32_t nccl_doctor_lookup(std::uint64_t key) {
  Tracer* active = tracer();
  if (active == nullptr) return 0;
  if (const std::uint32_t recent = active->recent_entries.get(key)) return recent;
  const auto id = static_cast<std::uint32_t>(active->entries.get(key));
  if (id != 0) active->recent_entries.add(key, id);
  return id;
}

void nccl_doctor_bind_group(std::uint64_t address, bool device, std::uint32_t group,
                            doctor::Backend backend) {
  if (Tracer* active = tracer()) {
    active->groups.set(address + (device ? 1 : 0), static_cast<std::uint64_t>(backend) << 32 | group);
  }
}

[[gnu::hot]] std::uint64_t nccl_doctor_find_group(std::uint64_t address, bool device) {
  Tracer* active = tracer();
  return active != nullptr ? active->groups.get(address + (device ? 1 : 0)) : 0;
}

void nccl_doctor_name_object(std::uint64_t address, const char* module) {
  modules_of_objects.set(address, reinterpret_cast<std::uintptr_t>(module));
}

[[gnu::hot]] std::uint32_t nccl_doctor_label_of_object(std::uint64_t address) {
  Tracer* active = tracer();
  const std::uint64_t module = modules_of_objects.get(address);
  if (active == nullptr || module == 0) return 0;
  const std::uint32_t phase = active->writer.label();
  const std::uint64_t key = ring::mix(ring::mix(ring::kMagic, module), phase);
  if (const std::uint32_t known = nccl_doctor_lookup(key)) return known;
  return add_label(active->writer.entry_text(phase), std::bit_cast<const char*>(module), key);
}

[[gnu::hot]] Ticket nccl_doctor_issue(const doctor::Call* call) {
  Tracer* active = tracer();
  if (active == nullptr) return 0;
  active->traces_c10d.store(true, std::memory_order_relaxed);
  if (active->may_break) doctor::tracer::hold_at_breakpoint(active->writer, *call);
  in_progress = {active->writer.issue(*call, moment()), call->group};
  return in_progress.ticket;
}

Ticket nccl_doctor_issue_below_c10d(const doctor::Call* call) {
  Tracer* active = tracer();
  if (active == nullptr) return 0;
  if (active->may_break) doctor::tracer::hold_at_breakpoint(active->writer, *call);
  return active->writer.issue(*call, moment());
}

[[gnu::hot]] void nccl_doctor_update_open(Ticket ticket, std::uint8_t set, std::uint8_t clear) {
  if ((clear & doctor::open_flag::kInCall) != 0) leave_call(ticket);
  with_writer(ticket, [&](ring::Writer& writer) { writer.update_open(ticket, set, clear); });
}

[[gnu::hot]] void nccl_doctor_begin_wait(Ticket ticket, bool timed) {
  with_writer(ticket, [&](ring::Writer& writer) { writer.begin_wait(ticket, timed, moment()); });
}

[[gnu::hot]] void nccl_doctor_end_wait(Ticket ticket, doctor::Outcome outcome) {
  leave_call(ticket);
  with_writer(ticket, [&](ring::Writer& writer) { writer.end_wait(ticket, outcome, moment()); });
}

[[gnu::hot]] void nccl_doctor_finish(Ticket ticket, doctor::Outcome outcome) {
  with_writer(ticket, [&](ring::Writer& writer) { writer.finish(ticket, outcome, moment()); });
}

void nccl_doctor_withdraw(Ticket ticket, const doctor::Call* call) {
  leave_call(ticket);
  with_writer(ticket, [&](ring::Writer& writer) { writer.withdraw(ticket, *call, moment()); });
}

[[gnu::hot]] void nccl_doctor_close(Ticket ticket) {
  leave_call(ticket);
  with_writer(ticket, [&](ring::Writer& writer) { writer.close(ticket); });
}

void nccl_doctor_count_received(std::uint32_t group, std::int32_t source, std::int32_t tag) {
  if (Tracer* active = tracer()) active->writer.count_received(group, source, tag);
}

[[gnu::hot]] void nccl_doctor_set_label(std::uint32_t label) {
  if (Tracer* active = tracer()) active->writer.set_label(label, moment());
}

[[gnu::hot]] void nccl_doctor_label_operations(std::uint32_t label) {
  if (Tracer* active = tracer()) active->writer.label_operations(label);
}

void nccl_doctor_mark_phase(std::uint32_t label, std::uint8_t flags, std::uint32_t stack,
                            std::uint64_t graph_nodes) {
  if (Tracer* active = tracer()) active->writer.mark_phase(label, flags, stack, graph_nodes, moment());
}

std::uint64_t nccl_doctor_steps() {
  Tracer* active = tracer();
  return active != nullptr ? active->writer.steps() : 0;
}

void nccl_doctor_read_values(std::size_t count, const float* const* arrays, const std::uint64_t* elements,
                             float* rows) {
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t place = 0; place < doctor::kSampledValues; ++place)
      *rows++ = arrays[i][place * (elements[i] - 1) / (doctor::kSampledValues - 1)];
  }
}

void nccl_doctor_sample(std::uint32_t update, std::uint32_t step, std::size_t count,
                        const std::uint32_t* parameters, const std::uint8_t* sample_flags,
                        std::size_t readable, const float* rows, const float* first_rows) {
  using doctor::kSampledValues;
  namespace sample_flag = doctor::sample_flag;
  Tracer* active = tracer();
  if (active == nullptr) return;
  const ring::Moment at = moment();
  for (std::size_t i = 0; i < count; ++i) {
    if (parameters[i] == 0) continue;
    std::uint8_t flags = sample_flags[i];
    doctor::Fingerprint fingerprint;
    if (i < readable) {
      const ring::Values first(first_rows + i * kSampledValues, kSampledValues);
      flags |= sample_flag::kHasValues | (ring::is_uniform(first) ? sample_flag::kBeganUniform : 0);
      fingerprint = ring::fingerprint_of(ring::Values(rows + i * kSampledValues, kSampledValues), first);
    }
    active->writer.sample(parameters[i], update, step, flags, fingerprint, at);
  }
}

void nccl_doctor_set_flags(std::uint64_t flags) {
  if (Tracer* active = tracer()) active->writer.set_flags(flags);
}

void nccl_doctor_record_exit(int code) {
  if (Tracer* active = tracer()) active->writer.exit(code, moment());
}

doctor::CallInProgress nccl_doctor_call_in_progress() {
  return in_progress;
}

bool nccl_doctor_traces_c10d() {
  Tracer* active = tracer();
  return active != nullptr && active->traces_c10d.load(std::memory_order_relaxed);
}

void nccl_doctor_enqueue(Ticket ticket, std::uint32_t queue, std::uint32_t batch) {
  with_writer(ticket, [&](ring::Writer& writer) { writer.enqueue(ticket, queue, batch, moment()); });
}

void nccl_doctor_watch(std::uint32_t queue, std::uint32_t batch, doctor::Lane lane) {
  if (Tracer* active = tracer()) active->writer.watch(queue, batch, lane, moment());
}

void nccl_doctor_abort(std::uint32_t queue, std::uint32_t group) {
  if (Tracer* active = tracer()) active->writer.abort(queue, group, moment());
}

std::atomic<std::uint64_t>* nccl_doctor_gauge(doctor::Lane lane, std::uint32_t group, std::int32_t key) {
  Tracer* active = tracer();
  return active != nullptr ? active->writer.gauge(lane, group, key) : nullptr;
}

void* nccl_doctor_gauge_pages(std::size_t* size) {
  Tracer* active = tracer();
  if (active == nullptr) return nullptr;
  const auto page = static_cast<std::size_t>(getpagesize());
  const auto counters = std::as_writable_bytes(active->writer.counters());
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(counters.data()) % page;
  *size = (lead + counters.size() + page - 1) / page * page;
  return counters.data() - lead;
}

// A program that marks its own steps knows better than our optimizer hook.
void nccl_doctor_count_step() {
  Tracer* active = tracer();
  if (active != nullptr && !program_marks_steps.load(std::memory_order_relaxed))
    active->writer.step(moment());
}

void nccl_doctor_mark_step_v1() {
  if (!program_marks_steps.exchange(true) && !tried_to_open.load()) {
    try {
      open_for_steps();
    } catch (const std::bad_alloc&) {
      return;
    }
  }
  if (Tracer* active = tracer()) active->writer.step(moment());
}
