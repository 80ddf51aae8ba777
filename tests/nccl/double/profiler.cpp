#include "tests/nccl/double/profiler.hpp"

#include <dlfcn.h>

#include <atomic>
#include <mutex>

#include "tests/nccl/double/device.hpp"

namespace {

struct Table {
  const char* name;
  void* init;
  int (*start)(void*, void**, void*);
  int (*stop)(void*);
  int (*state)(void*, int, void*);
  int (*finalize)(void*);
};

std::mutex loading;
void* library = nullptr;
const Table* table = nullptr;
int interface = 0;
int users = 0;
int mask = 0;

void load() {
  const char* name = std::getenv("NCCL_PROFILER_PLUGIN");
  if (nccl_version() < 22700 || name == nullptr || (nccl_version() == 22703 && name[0] == '/')) return;
  library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return;
  interface = nccl_version() >= 22800 && dlsym(library, "ncclProfiler_v5") != nullptr ? 5 : 4;
  table = static_cast<Table*>(dlsym(library, interface == 5 ? "ncclProfiler_v5" : "ncclProfiler_v4"));
}

void log_nothing() {}

}  // namespace

int nccl_version() {
  return static_cast<int>(setting("DOUBLE_NCCL_VERSION", 22809));
}

Descriptor::Descriptor(EventType of_type, void* parent) : type(of_type) {
  at(0, interface == 5 ? std::uint64_t{type} : ~std::uint64_t{0xff} | type).at(8, parent);
}

void* init_profiler(std::uint64_t hash, int size, int rank) {
  const std::scoped_lock held(loading);
  if (users++ == 0) load();
  void* context = nullptr;
  if (table == nullptr) return context;
  using V4 = int(void**, int*, const char*, std::uint64_t, int, int, int, void (*)());
  using V5 = int(void**, std::uint64_t, int*, const char*, int, int, int, void (*)());
  const int result =
      interface == 5
          ? reinterpret_cast<V5*>(table->init)(&context, hash, &mask, nullptr, 1, size, rank, log_nothing)
          : reinterpret_cast<V4*>(table->init)(&context, &mask, nullptr, hash, 1, size, rank, log_nothing);
  if (result != 0) std::abort();
  return context;
}

void finalize_profiler(void* context) {
  const std::scoped_lock held(loading);
  if (table != nullptr) table->finalize(context);
  if (--users > 0 || table == nullptr) return;
  table = nullptr;
  dlclose(library);
}

bool profiler_wants(EventType type) {
  constexpr int kOfTasks = kProxyOp | kKernelCh;
  int implying = 0;
  if (type == kColl || type == kP2p) implying = kOfTasks;
  if (type == kCollApi) implying = kOfTasks | kColl;
  if (type == kP2pApi) implying = kOfTasks | kP2p;
  if (type == kGroup) implying = kOfTasks | kColl | kP2p;
  if (type == kGroupApi) implying = ~0;
  return table != nullptr && (interface == 5 || type < kGroupApi) &&
         (std::atomic_ref(mask).load() & (type | implying)) != 0;
}

void* start_event(void* context, Descriptor descriptor) {
  void* handle = nullptr;
  if (!profiler_wants(descriptor.type)) return handle;
  // Version 4 has no API events, so a task's parent is its plan.
  const std::size_t plan = descriptor.type == kColl ? 104 : 64;
  if (interface == 4 && (descriptor.type == kColl || descriptor.type == kP2p)) {
    std::memcpy(&descriptor.bytes[8], &descriptor.bytes[plan], 8);
    descriptor.at(plan, ~std::uint64_t{0});
  }
  table->start(context, &handle, descriptor.bytes.data());
  return handle;
}

void record_state(void* handle, int state) {
  std::uint64_t timer = 1;
  if (handle != nullptr) table->state(handle, state, &timer);
}

void stop_event(void* handle) {
  if (handle != nullptr) table->stop(handle);
}
