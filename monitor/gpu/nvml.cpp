#include "monitor/gpu/nvml.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "tracer/ring/format.hpp"

namespace doctor {
namespace {

constexpr int kSuccess = 0;
constexpr int kFunctionNotFound = 13;
constexpr int kGpuIsLost = 15;
constexpr unsigned long long kXidEvent = 0x8;
constexpr int kUncorrected = 1;
constexpr int kSinceDriverLoad = 0;
constexpr std::chrono::seconds kCountInterval{5};

struct Event {
  void* gpu;
  unsigned long long type;
  unsigned long long data;
  std::array<unsigned, 16> rest;  // more than any release has
};

std::string_view meaning_of(unsigned long long xid) {
  switch (xid) {
    case 13:
    case 31:
    case 43:
      return ", which most often is a fault in a kernel";
    case 48:
    case 94:
    case 95:
      return ", a memory error that ECC could not correct";
    case 74:
      return ", an NVLink error";
    case 79:
      return ": it has fallen off the bus";
    case 119:
    case 120:
      return ", an error in its GSP firmware";
    default:
      return "";
  }
}

}  // namespace

template <typename... Arguments>
int Nvml::call(const char* name, Arguments... arguments) const {
  auto* function =
      library_ != nullptr ? reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name)) : nullptr;
  return function != nullptr ? function(arguments...) : kFunctionNotFound;
}

Nvml::Nvml() : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL)) {
  unsigned count = 0;
  if (call("nvmlInit_v2") != kSuccess || call("nvmlDeviceGetCount_v2", &count) != kSuccess) return;
  if (call("nvmlEventSetCreate", &events_) != kSuccess) events_ = nullptr;
  for (unsigned index = 0; index < count; ++index) {
    Gpu gpu;
    std::array<char, 96> uuid{};
    if (call("nvmlDeviceGetHandleByIndex_v2", index, &gpu.handle) != kSuccess ||
        call("nvmlDeviceGetUUID", gpu.handle, uuid.data(), static_cast<unsigned>(uuid.size())) != kSuccess)
      continue;
    gpu.uuid = uuid.data();
    call("nvmlDeviceGetTotalEccErrors", gpu.handle, kUncorrected, kSinceDriverLoad, &gpu.uncorrected);
    if (events_ != nullptr) call("nvmlDeviceRegisterEvents", gpu.handle, kXidEvent, events_);
    gpus_.push_back(gpu);
  }
}

void Nvml::add_counted_faults(Gpu& gpu, std::vector<GpuFault>& faults) const {
  unsigned long long uncorrected = 0;
  const int result =
      call("nvmlDeviceGetTotalEccErrors", gpu.handle, kUncorrected, kSinceDriverLoad, &uncorrected);
  if (result == kGpuIsLost) faults.push_back({gpu.uuid, "can no longer be reached"});
  if (result == kSuccess && std::exchange(gpu.uncorrected, uncorrected) < uncorrected)
    faults.push_back({gpu.uuid, "has had an uncorrected ECC error during this run"});
  unsigned rows = 0;
  unsigned pending = 0;
  unsigned failed = 0;
  if (call("nvmlDeviceGetRemappedRows", gpu.handle, &rows, &rows, &pending, &failed) == kSuccess &&
      pending + failed > 0)
    faults.push_back({gpu.uuid, failed > 0 ? "has bad memory that it could not remap"
                                           : "needs a reset to remap bad memory"});
}

std::vector<GpuFault> Nvml::faults() {
  constexpr int kMostAtOnce = 64;
  std::vector<GpuFault> faults;
  Event event{};
  for (int i = 0;
       i < kMostAtOnce && events_ != nullptr && call("nvmlEventSetWait_v2", events_, &event, 0U) == kSuccess;
       ++i) {
    const auto gpu = std::ranges::find(gpus_, event.gpu, &Gpu::handle);
    if (gpu != gpus_.end() && event.type == kXidEvent)
      faults.push_back({gpu->uuid, fmt::format("reported Xid {}{}", event.data, meaning_of(event.data))});
  }
  if (const Time now(ring::now()); now >= next_count_ || !faults.empty()) {
    next_count_ = now + kCountInterval;
    for (Gpu& gpu : gpus_) add_counted_faults(gpu, faults);
  }
  return faults;
}

}  // namespace doctor
