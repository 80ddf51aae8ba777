// NCCL's profiler interface, versions 4 and 5. Later releases of NCCL fall back to 5.
//
// Every callback returns success, and none blocks. Events that mean nothing to us get no handle of ours:
// NCCL holds the other plugin's own, if there is one.
#include <cstring>

#include "tracer/nccl/caller.hpp"
#include "tracer/nccl/chained.hpp"
#include "tracer/nccl/events.hpp"
#include "tracer/nccl/handles.hpp"
#include "tracer/ring/id_table.hpp"

namespace doctor::nccl {
namespace {

constexpr int kCalls = event::kGroupApi | event::kCollApi | event::kP2pApi | event::kKernelLaunch;
constexpr int kTasks = event::kGroup | event::kColl | event::kP2p;

// A host may be thousands of tasks ahead of its device. Channels are many, and are kept apart from those.
Handles<Event, 32768, 0xd0> tasks;
Handles<Event, 8192, 0xd1> channels;

ring::IdTable<16384> contexts;
std::atomic<Context*> latest_context{nullptr};
std::atomic<ChainedPlugin*> chained{nullptr};
std::atomic<int*> nccl_mask{nullptr};
std::atomic<int> own_mask{0};

bool is_ours(const void* handle) {
  return decltype(tasks)::is_one(handle) || decltype(channels)::is_one(handle);
}

std::optional<Event> find(const void* handle) {
  return decltype(tasks)::is_one(handle) ? tasks.find(handle) : channels.find(handle);
}

void* chained_handle(void* handle) {
  return is_ours(handle) ? find(handle).value_or(Event{}).chained : handle;
}

void update_mask() {
  ChainedPlugin* other = chained;
  const int wanted = own_mask | (other != nullptr ? other->mask() : 0);
  std::atomic_ref(*nccl_mask).store(wanted, std::memory_order_relaxed);
}

Context* make_context(const InitArguments& arguments) {
  auto* context = new Context{
      .communicator = {.identity = arguments.hash, .rank = arguments.rank, .size = arguments.size}};
  context->communicator.of_c10d = c10d_is_creating || nccl_doctor_call_in_progress().ticket != 0;
  declare(context->communicator, arguments.name);
  record_settings(arguments.logger);
  context->queue.emplace(arguments.version == 5);
  return context;
}

Result init(void** opaque, int* mask, const InitArguments& arguments) {
  *opaque = nullptr;
  nccl_mask = mask;
  harmlessly([&] {
    static ChainedPlugin* const other = ChainedPlugin::load(arguments.version);
    chained = other;
    Context* context = make_context(arguments);
    if (void* theirs = nullptr; other != nullptr && other->init(&theirs, arguments))
      context->chained = theirs;
    contexts.set(reinterpret_cast<std::uintptr_t>(context), 1);
    *opaque = latest_context = context;
  });
  // Without a ring, as when the monitor has gone, we ask for nothing that would cost the job.
  const int progress = progress_wanted() == Progress::kernels ? event::kKernelChannel : 0;
  own_mask = nccl_doctor_is_open() ? kTasks | progress | (arguments.version == 5 ? kCalls : 0) : 0;
  if (arguments.version == 5) plugin_hears_calls = true;
  update_mask();
  return kSuccess;
}

void* forward(const Context* context, Descriptor descriptor) {
  ChainedPlugin* other = chained;
  if (other == nullptr || !context->chained) return nullptr;
  descriptor.parent = chained_handle(descriptor.parent);
  if (descriptor.type == event::kColl) descriptor.coll.group = chained_handle(descriptor.coll.group);
  if (descriptor.type == event::kP2p) descriptor.p2p.group = chained_handle(descriptor.p2p.group);
  if (descriptor.type == event::kGroupApi || descriptor.type == event::kGroup) update_mask();
  return other->start_event(*context->chained, descriptor);
}

Result start_event(int version, void* opaque, void** handle, const Descriptor& descriptor) {
  *handle = nullptr;
  auto* context = static_cast<Context*>(opaque);
  if (context == nullptr) return kSuccess;
  if ((descriptor.type & (kCalls | kTasks | event::kKernelChannel)) == 0) {
    // A proxy may work for another process, and then brings that one's context.
    const bool local = contexts.get(reinterpret_cast<std::uintptr_t>(context)) != 0;
    *handle = forward(local ? context : latest_context.load(), descriptor);
    return kSuccess;
  }
  Event event{.context = context, .type = static_cast<std::uint16_t>(descriptor.type)};
  harmlessly([&] { on_start(version, descriptor, tasks.find(descriptor.parent), event); });
  event.chained = forward(context, descriptor);
  *handle = descriptor.type == event::kKernelChannel ? channels.add(event) : tasks.add(event);
  return kSuccess;
}

Result start_event_v4(void* opaque, void** handle, Descriptor* shorter) {
  Descriptor descriptor{};
  std::memcpy(&descriptor, shorter, kDescriptorV4Bytes);
  descriptor.type &= 0xff;
  if (descriptor.type == event::kP2p) descriptor.p2p.group = nullptr;
  return start_event(4, opaque, handle, descriptor);
}

Result stop_event(void* handle) {
  ChainedPlugin* other = chained;
  if (void* theirs = other != nullptr ? chained_handle(handle) : nullptr) other->stop_event(theirs);
  if (const auto event = find(handle)) on_stop(*event);
  tasks.close(handle);
  channels.close(handle);
  return kSuccess;
}

Result record_state(void* handle, int state, void* arguments) {
  ChainedPlugin* other = chained;
  if (void* theirs = other != nullptr ? chained_handle(handle) : nullptr)
    other->record_state(theirs, state, arguments);
  return kSuccess;
}

Result finalize(void* opaque) {
  auto* context = static_cast<Context*>(opaque);
  if (context == nullptr) return kSuccess;
  harmlessly([&] { declare_end(context->communicator); });
  if (context->chained) chained.load()->finalize(*context->chained);
  return kSuccess;
}

}  // namespace
}  // namespace doctor::nccl

using namespace doctor::nccl;

extern "C" {

ProfilerV4 ncclProfiler_v4{
    kPluginName.data(),
    [](void** context, int* mask, const char* name, std::uint64_t hash, int nodes, int size, int rank,
       void* logger) { return init(context, mask, {4, hash, name, nodes, size, rank, logger}); },
    start_event_v4,
    stop_event,
    record_state,
    finalize};

ProfilerV5 ncclProfiler_v5{
    kPluginName.data(),
    [](void** context, std::uint64_t hash, int* mask, const char* name, int nodes, int size, int rank,
       void* logger) { return init(context, mask, {5, hash, name, nodes, size, rank, logger}); },
    [](void* context, void** handle, Descriptor* descriptor) {
      return start_event(5, context, handle, *descriptor);
    },
    stop_event,
    record_state,
    finalize};
}
