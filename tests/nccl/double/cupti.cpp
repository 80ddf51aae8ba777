// A test double for CUPTI, on its real header. It takes one subscriber, and only a forced flush delivers its
// buffer, with no end for a kernel that is running.
#include <cupti.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <vector>

#include "tests/nccl/double/hooks.hpp"

namespace {

CUpti_CallbackFunc subscriber = nullptr;
CUpti_BuffersCallbackRequestFunc request = nullptr;
CUpti_BuffersCallbackCompleteFunc complete = nullptr;
std::mutex lock;
std::vector<CUpti_ActivityKernel9> kernels;
std::uint64_t ticks = 0;

void on_call(const char* name, bool entering) {
  CUpti_CallbackData call{.callbackSite = entering ? CUPTI_API_ENTER : CUPTI_API_EXIT, .functionName = name};
  if (subscriber != nullptr) subscriber(nullptr, CUPTI_CB_DOMAIN_RUNTIME_API, 0, &call);
}

void on_kernel(const char* name, bool finished) {
  const std::scoped_lock held(lock);
  if (!finished) kernels.push_back({.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .name = name});
  if (finished && !kernels.empty()) kernels.back().end = ++ticks;
}

}  // namespace

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* /*userdata*/) {
  if (subscriber != nullptr) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  subscriber = callback;
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(&subscriber);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle /*subscriber*/) {
  subscriber = nullptr;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t /*enable*/, CUpti_SubscriberHandle /*subscriber*/,
                              CUpti_CallbackDomain /*domain*/) {
  driver_hooks().on_call = on_call;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc requested,
                                           CUpti_BuffersCallbackCompleteFunc completed) {
  request = requested;
  complete = completed;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  if (kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) std::abort();
  driver_hooks().on_kernel = on_kernel;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind /*kind*/) {
  driver_hooks().on_kernel = nullptr;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
  const std::scoped_lock held(lock);
  if (flag != CUPTI_ACTIVITY_FLAG_FLUSH_FORCED || kernels.empty()) return CUPTI_SUCCESS;
  uint8_t* buffer = nullptr;
  size_t size = 0;
  size_t most = 0;
  request(&buffer, &size, &most);
  std::ranges::reverse(kernels);
  const size_t filled = std::min(kernels.size(), size / sizeof kernels[0]) * sizeof kernels[0];
  std::memcpy(buffer, kernels.data(), filled);
  kernels.clear();
  complete(nullptr, 0, buffer, size, filled);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t filled, CUpti_Activity** record) {
  uint8_t* next =
      *record == nullptr ? buffer : reinterpret_cast<uint8_t*>(*record) + sizeof(CUpti_ActivityKernel9);
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return next < buffer + filled ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}
