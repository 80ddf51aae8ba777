// Stands between a job and NCCL, for what the plugin is not told: a communicator that is still forming, the
// reduction, the peer and the line of a call, an abort, and on older NCCL the call itself.
//
// Each function hands its arguments on unchanged and returns what NCCL returns.
#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

#include "kernels/driver.hpp"
#include "tracer/nccl/abi.hpp"
#include "tracer/nccl/caller.hpp"
#include "tracer/nccl/real.hpp"
#include "tracer/nccl/translate.hpp"
#include "tracer/ring/format.hpp"
#include "tracer/ring/id_table.hpp"

namespace doctor::nccl {
namespace {

struct Known : Communicator {
  std::atomic<std::uint64_t> splits{0};
};

// They are never freed, as another thread may be in a call on one that is being aborted.
ring::IdTable<16384> by_handle;

Known* known_as(void* handle) {
  return std::bit_cast<Known*>(by_handle.get(reinterpret_cast<std::uintptr_t>(handle)));
}

void know_as(void* handle, Known* communicator) {
  if (handle != nullptr)
    by_handle.set(reinterpret_cast<std::uintptr_t>(handle), reinterpret_cast<std::uintptr_t>(communicator));
}

bool went_well(Result result) {
  return result == kSuccess || result == kInProgress;
}

// Where the job called one of our functions from, and which.
struct Entry {
  const char* name;
  const void* site;

  template <typename... Arguments>
  Result call_real(Arguments... arguments) const {
    auto* real = reinterpret_cast<Result (*)(Arguments...)>(find_real(name, site));
    return real != nullptr ? real(arguments...) : kInvalidUsage;
  }
};

// Inside an NCCL group, a split's handle is not there until the group ends.
struct PendingSplit {
  void** handle;
  Known* communicator;
};
thread_local std::array<PendingSplit, 16> pending_splits;
thread_local std::size_t pending_split_count = 0;

// Asking a non-blocking communicator that is not ready would put it in error.
void finish_splits(const void* site, Result result) {
  for (const auto& [handle, made] : std::span(pending_splits).first(std::exchange(pending_split_count, 0))) {
    Result state = kInProgress;
    if (result != kSuccess || *handle == nullptr) continue;
    if (Entry{"ncclCommGetAsyncError", site}.call_real(*handle, &state) != kSuccess || state != kSuccess)
      continue;
    if (Entry{"ncclCommCount", site}.call_real(*handle, &made->size) != kSuccess ||
        Entry{"ncclCommUserRank", site}.call_real(*handle, &made->rank) != kSuccess)
      continue;
    if (!plugin_hears_calls) declare(*made, nullptr);
    know_as(*handle, made);
  }
}

// Runs `before` and then the real function. NCCL calls some of its own functions, and those pass unseen.
template <typename Before, typename... Arguments>
Result intercept(Entry entry, Before before, Arguments... arguments) {
  Caller& caller = Caller::current();
  if (caller.interposed) return entry.call_real(arguments...);
  caller.interposed = true;
  caller.site = entry.site;
  harmlessly([&] { before(caller); });
  const Result result = entry.call_real(arguments...);
  if (caller.depth == 0) {
    caller.end_group(went_well(result) ? Outcome::completed : Outcome::failed);
    harmlessly([&] { finish_splits(entry.site, result); });
  }
  caller.interposed = false;
  caller.call = nullptr;
  caller.site = nullptr;
  return result;
}

void record_unheard(Caller& caller, const Call& call, void* handle, void* stream) {
  Known* communicator = known_as(handle);
  // NCCL drops these before they take a position.
  if (communicator == nullptr || (is_collective(call.kind) && call.count == 0)) return;
  const bool captured = cuda::Driver::get().may_be_capturing(stream);
  if (captured) note_capture(*communicator);
  if (captured || (is_point_to_point(call.kind) && call.peer == communicator->rank)) kernels_may_lie = true;
  const Ticket ticket = caller.record(call, *communicator);
  if (caller.ticket_count < caller.tickets.size()) caller.tickets[caller.ticket_count++] = ticket;
}

template <typename... Arguments>
Result operation(Entry entry, const Call& call, void* handle, void* stream, Arguments... leading) {
  const auto before = [&](Caller& caller) {
    caller.call = &call;
    caller.handle =
        plugin_hears_calls || caller.ticket_count == 0 || caller.handle == handle ? handle : nullptr;
    if (!plugin_hears_calls) record_unheard(caller, call, handle, stream);
  };
  return intercept(entry, before, leading..., handle, stream);
}

Call reducing(OpKind kind, std::size_t count, int type, int reduction, int root) {
  Call call = call_of(kind, count, type_of(type), root);
  call.reduction = reduction_of(reduction);
  return call;
}

Known* begin_creation(std::uint64_t identity) {
  auto* made = new Known{{.identity = identity}};
  interposer_is_bound = true;
  c10d_is_creating = made->of_c10d = nccl_doctor_call_in_progress().ticket != 0;
  return made;
}

template <typename... Arguments>
Result creation(Entry entry, void** handle, const UniqueId* id, int size, int rank, Arguments... arguments) {
  Known* made = nullptr;
  const auto before = [&](Caller& caller) {
    if (handle == nullptr || id == nullptr || rank < 0 || rank >= size) return;
    made = begin_creation(std::hash<std::string_view>{}({reinterpret_cast<const char*>(id), sizeof *id}));
    made->size = size;
    made->rank = rank;
    declare(*made, nullptr);
    record_settings(entry.site);
    caller.record({.kind = OpKind::create_group}, *made);
  };
  const Result result = intercept(entry, before, arguments...);
  if (made != nullptr && went_well(result)) know_as(*handle, made);
  return result;
}

// Every member of the parent makes every split, so their ordinals agree.
Result split(Entry entry, void* parent, int color, int key, void** handle, void* config) {
  const auto before = [&](Caller& caller) {
    Known* from = known_as(parent);
    if (from == nullptr || handle == nullptr) return;
    // The split itself is a meeting of the parent's members.
    Communicator meeting{
        .identity = ring::mix(from->identity, ++from->splits), .rank = from->rank, .size = from->size};
    meeting.of_c10d = from->of_c10d || nccl_doctor_call_in_progress().ticket != 0;
    declare(meeting, "split");
    caller.record({.kind = OpKind::create_group}, meeting);
    if (color == kNoColor || pending_split_count == pending_splits.size()) return;
    pending_splits[pending_split_count++] = {handle, begin_creation(ring::mix(meeting.identity, color))};
  };
  return intercept(entry, before, parent, color, key, handle, config);
}

Result ending(Entry entry, void* handle, bool aborted) {
  const auto before = [&](Caller& /*caller*/) {
    end_context(handle, aborted);
    Known* communicator = known_as(handle);
    if (communicator == nullptr) return;
    if (aborted && !plugin_hears_calls && communicator->is_ours()) nccl_doctor_abort(0, communicator->group);
    declare_end(*communicator);
    know_as(handle, nullptr);
  };
  return intercept(entry, before, handle);
}

}  // namespace
}  // namespace doctor::nccl

using namespace doctor;
using namespace doctor::nccl;
using std::size_t;

#define HERE (Entry{__func__, __builtin_return_address(0)})

extern "C" {

Result ncclCommInitRank(void** handle, int size, UniqueId id, int rank) {
  return creation(HERE, handle, &id, size, rank, handle, size, id, rank);
}

Result ncclCommInitRankConfig(void** handle, int size, UniqueId id, int rank, void* config) {
  return creation(HERE, handle, &id, size, rank, handle, size, id, rank, config);
}

Result ncclCommInitRankScalable(void** handle, int size, int rank, int count, UniqueId* ids, void* config) {
  return creation(HERE, handle, count > 0 ? ids : nullptr, size, rank, handle, size, rank, count, ids,
                  config);
}

Result ncclCommSplit(void* parent, int color, int key, void** handle, void* config) {
  return split(HERE, parent, color, key, handle, config);
}

Result ncclCommDestroy(void* handle) {
  return ending(HERE, handle, false);
}

Result ncclCommAbort(void* handle) {
  return ending(HERE, handle, true);
}

Result ncclGroupStart() {
  return intercept(HERE, [](Caller& caller) { ++caller.depth; });
}

Result ncclGroupEnd() {
  return intercept(HERE, [](Caller& caller) { caller.depth = std::max(caller.depth - 1, 0); });
}

// It ends a group, whose operations are then dropped.
Result ncclGroupSimulateEnd(void* estimate) {
  const auto before = [](Caller& caller) {
    if (caller.holds_anything()) nccl_doctor_set_flags(process_flag::kOperationMissed);
    caller.depth = std::max(caller.depth - 1, 0);
  };
  return intercept(HERE, before, estimate);
}

Result ncclAllReduce(const void* from, void* to, size_t count, int type, int op, void* handle, void* stream) {
  return operation(HERE, reducing(OpKind::all_reduce, count, type, op, 0), handle, stream, from, to, count,
                   type, op);
}

Result ncclReduceScatter(const void* from, void* to, size_t count, int type, int op, void* handle,
                         void* stream) {
  return operation(HERE, reducing(OpKind::reduce_scatter, count, type, op, 0), handle, stream, from, to,
                   count, type, op);
}

Result ncclReduce(const void* from, void* to, size_t count, int type, int op, int root, void* handle,
                  void* stream) {
  return operation(HERE, reducing(OpKind::reduce, count, type, op, root), handle, stream, from, to, count,
                   type, op, root);
}

Result ncclAllGather(const void* from, void* to, size_t count, int type, void* handle, void* stream) {
  return operation(HERE, call_of(OpKind::all_gather, count, type_of(type), 0), handle, stream, from, to,
                   count, type);
}

Result ncclBroadcast(const void* from, void* to, size_t count, int type, int root, void* handle,
                     void* stream) {
  return operation(HERE, call_of(OpKind::broadcast, count, type_of(type), root), handle, stream, from, to,
                   count, type, root);
}

Result ncclBcast(void* buffer, size_t count, int type, int root, void* handle, void* stream) {
  return operation(HERE, call_of(OpKind::broadcast, count, type_of(type), root), handle, stream, buffer,
                   count, type, root);
}

Result ncclSend(const void* from, size_t count, int type, int peer, void* handle, void* stream) {
  return operation(HERE, call_of(OpKind::send, count, type_of(type), peer), handle, stream, from, count, type,
                   peer);
}

Result ncclRecv(void* to, size_t count, int type, int peer, void* handle, void* stream) {
  return operation(HERE, call_of(OpKind::recv, count, type_of(type), peer), handle, stream, to, count, type,
                   peer);
}
}
