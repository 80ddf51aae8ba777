// A test double for NVML, with four GPUs. A file named `xid` gives the second an Xid and an ECC error.
#include <unistd.h>

#include <array>
#include <cstdio>
#include <utility>

namespace {

constexpr int kNotSupported = 3;
constexpr int kTimeout = 10;

std::array<unsigned, 4> gpus{0, 1, 2, 3};
bool registered = false;

struct Event {
  unsigned* gpu;
  unsigned long long type;
  unsigned long long data;
};

bool has_failed() {
  return access("xid", F_OK) == 0;
}

}  // namespace

extern "C" {

int nvmlInit_v2() {
  return 0;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = gpus.size();
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, unsigned** gpu) {
  *gpu = &gpus.at(index);
  return 0;
}

int nvmlDeviceGetUUID(const unsigned* gpu, char* text, unsigned size) {
  const unsigned pair = (0xa0 + *gpu) * 0x101;
  std::snprintf(text, size, "GPU-%x%x-%x-%x-%x-%x%x%x", pair, pair, pair, pair, pair, pair, pair, pair);
  return 0;
}

// The first has an old error, which is not this job's.
int nvmlDeviceGetTotalEccErrors(const unsigned* gpu, int /*kind*/, int /*counter*/,
                                unsigned long long* count) {
  *count = *gpu == 0 || (*gpu == 1 && has_failed()) ? 1 : 0;
  return *gpu == 2 ? kNotSupported : 0;
}

int nvmlEventSetCreate(void** events) {
  *events = &registered;
  return 0;
}

int nvmlDeviceRegisterEvents(const unsigned* gpu, unsigned long long types, void* /*events*/) {
  registered = registered || (*gpu == 1 && (types & 8) != 0);
  return 0;
}

int nvmlEventSetWait_v2(void* /*events*/, Event* event, unsigned /*milliseconds*/) {
  if (!has_failed() || !std::exchange(registered, false)) return kTimeout;
  *event = {&gpus[1], 8, 79};
  return 0;
}
}
