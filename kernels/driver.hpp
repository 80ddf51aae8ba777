// The few calls of the CUDA driver that code inside a job makes. They are declared here, and found in the
// driver that the job has loaded, so that nothing has to be built against CUDA. tests/nccl/abi_test.cpp
// holds them to the toolkit's header.
#pragma once

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstddef>

namespace doctor::cuda {

using Result = int;
using DevicePointer = unsigned long long;

constexpr Result kSuccess = 0;
constexpr unsigned kPortableAndMapped = 3;
constexpr int kRelaxedCapture = 2;
constexpr int kCanWrite64Bits = 122;

template <typename Signature>
class DriverCall;

template <typename... Arguments>
class DriverCall<Result(Arguments...)> {
 public:
  DriverCall(void* driver, const char* name)
      : function_(driver != nullptr ? reinterpret_cast<Function>(dlsym(driver, name)) : nullptr) {}

  // Returns whether the driver has the call, and it succeeded.
  bool operator()(Arguments... arguments) const {
    return function_ != nullptr && function_(arguments...) == kSuccess;
  }

 private:
  using Function = Result (*)(Arguments...);
  Function function_;
};

struct Driver {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  DriverCall<Result(int*)> version{library, "cuDriverGetVersion"};
  DriverCall<Result(int*)> current_device{library, "cuCtxGetDevice"};
  DriverCall<Result(std::array<unsigned char, 16>*, int)> uuid{library, "cuDeviceGetUuid"};
  DriverCall<Result(int*, int, int)> attribute{library, "cuDeviceGetAttribute"};
  DriverCall<Result(void*, int*)> is_capturing{library, "cuStreamIsCapturing"};
  DriverCall<Result(int*)> exchange_capture_mode{library, "cuThreadExchangeStreamCaptureMode"};
  DriverCall<Result(void*, std::size_t, unsigned)> pin{library, "cuMemHostRegister_v2"};
  DriverCall<Result(DevicePointer*, void*, unsigned)> address_of{library, "cuMemHostGetDevicePointer_v2"};
  DriverCall<Result(void*, DevicePointer, unsigned long, unsigned)> write{library, "cuStreamWriteValue64_v2"};

  // Empty of calls until the job has loaded the driver.
  static const Driver& get() {
    static std::atomic<const Driver*> loaded{nullptr};
    static const Driver kNone{.library = nullptr};
    if (const Driver* known = loaded.load(std::memory_order_acquire)) return *known;
    if (const Driver fresh; fresh.library != nullptr)
      loaded.store(new Driver(fresh), std::memory_order_release);
    const Driver* known = loaded.load(std::memory_order_acquire);
    return known != nullptr ? *known : kNone;
  }

  // A stream that cannot be asked is taken to be capturing.
  [[nodiscard]] bool may_be_capturing(void* stream) const {
    int status = 0;
    return library != nullptr && (!is_capturing(stream, &status) || status != 0);
  }
};

}  // namespace doctor::cuda
