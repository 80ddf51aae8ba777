// A profiler plugin that writes every callback to callbacks-RANK.log. It stands for a user's own plugin, and
// on a GPU it records what NCCL really does. With LOG_VERSION 4 it is a plugin that knows only that version.
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "tracer/nccl/abi.hpp"

namespace {

using namespace doctor::nccl;

constexpr int kEverything = 0xfff & ~(event::kProxyStep | event::kProxyCtrl | event::kNetPlugin);

std::FILE* file = nullptr;
std::atomic<std::uintptr_t> serial{0};

const char* thread_name() {
  return gettid() == getpid() ? "caller" : "other";
}

std::uintptr_t number_of(const void* handle) {
  return reinterpret_cast<std::uintptr_t>(handle);
}

void* new_handle() {
  return reinterpret_cast<void*>(++serial);  // NOLINT(performance-no-int-to-ptr)
}

Result init(void** context, int* mask, int size, int rank) {
  if (file == nullptr) {
    file = std::fopen(("callbacks-" + std::to_string(rank) + ".log").c_str(), "w");
    std::setvbuf(file, nullptr, _IOLBF, 0);
  }
  const char* wanted = std::getenv("CALLBACK_LOG_MASK");
  *mask = wanted != nullptr ? std::atoi(wanted) : kEverything;
  *context = new_handle();
  std::fprintf(file, "init %s context=%zu size=%d rank=%d\n", thread_name(), number_of(*context), size, rank);
  return kSuccess;
}

template <typename Part>
std::string describe(const Part& part) {
  return std::string(" function=") + part.function + " count=" + std::to_string(part.count) +
         " dtype=" + part.dtype;
}

Result start(void* context, void** handle, Descriptor* event) {
  const int type = static_cast<int>(event->type & (LOG_VERSION == 4 ? 0xff : 0xffff));
  std::string details;
  if (type == event::kCollApi)
    details = describe(event->coll_api) + (event->coll_api.captured ? " captured=1" : "");
  if (type == event::kP2pApi) details = describe(event->p2p_api);
  if (type == event::kColl)
    details = describe(event->coll) + " channels=" + std::to_string(event->coll.channels);
  if (type == event::kP2p) details = describe(event->p2p) + " peer=" + std::to_string(event->p2p.peer);
  *handle = new_handle();
  std::fprintf(file, "start %s handle=%zu context=%zu type=%d parent=%zu%s\n", thread_name(),
               number_of(*handle), number_of(context), type, number_of(event->parent), details.c_str());
  return kSuccess;
}

Result note(const char* what, const void* handle) {
  std::fprintf(file, "%s %s handle=%zu\n", what, thread_name(), number_of(handle));
  return kSuccess;
}

Result stop(void* handle) {
  return note("stop", handle);
}

Result state(void* handle, int /*state*/, void* /*arguments*/) {
  return note("state", handle);
}

Result finalize(void* context) {
  return note("finalize", context);
}

}  // namespace

extern "C" {
#if LOG_VERSION == 4
ProfilerV4 ncclProfiler_v4{"log",
                           [](void** context, int* mask, const char*, std::uint64_t, int, int size, int rank,
                              void*) { return init(context, mask, size, rank); },
                           start,
                           stop,
                           state,
                           finalize};
#else
ProfilerV5 ncclProfiler_v5{"log",
                           [](void** context, std::uint64_t, int* mask, const char*, int, int size, int rank,
                              void*) { return init(context, mask, size, rank); },
                           start,
                           stop,
                           state,
                           finalize};
#endif
}
