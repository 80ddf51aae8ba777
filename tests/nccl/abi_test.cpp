// Holds what we declare of NCCL and of the driver to the toolkit's own headers, and calls the real NCCL. With
// no GPU that can only refuse the call, which is enough to show that the interposer reaches it.
#include "tracer/nccl/abi.hpp"

#include <cuda.h>
#include <nccl.h>

#include <cstdio>

#include "kernels/driver.hpp"
#include "tracer/nccl/translate.hpp"

namespace {

using namespace doctor;
using namespace doctor::nccl;

static_assert(sizeof(UniqueId) == sizeof(ncclUniqueId) && sizeof(Result) == sizeof(ncclResult_t));
static_assert(kSuccess == ncclSuccess && kInvalidUsage == ncclInvalidUsage && kInProgress == ncclInProgress &&
              kNoColor == NCCL_SPLIT_NOCOLOR);
static_assert(reduction_of(ncclSum) == Reduction::sum && reduction_of(ncclProd) == Reduction::product &&
              reduction_of(ncclMax) == Reduction::max && reduction_of(ncclMin) == Reduction::min &&
              reduction_of(ncclAvg) == Reduction::avg && kReductions.size() == ncclNumOps);

#define NAMES(type) (type_of(type).name == #type)
static_assert(NAMES(ncclInt8) && NAMES(ncclUint8) && NAMES(ncclInt32) && NAMES(ncclUint32) &&
              NAMES(ncclInt64) && NAMES(ncclUint64) && NAMES(ncclFloat16) && NAMES(ncclFloat32) &&
              NAMES(ncclFloat64) && NAMES(ncclBfloat16));

static_assert(cuda::kPortableAndMapped == (CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP) &&
              cuda::kRelaxedCapture == CU_STREAM_CAPTURE_MODE_RELAXED &&
              cuda::kCanWrite64Bits == CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS &&
              CU_STREAM_CAPTURE_STATUS_NONE == 0 && sizeof(CUuuid) == 16);

template <typename... Ours, typename... Theirs>
constexpr bool fits(cuda::DriverCall<cuda::Result(Ours...)> cuda::Driver::* /*ours*/,
                    CUresult (* /*theirs*/)(Theirs...)) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression)
  return ((sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs>) && ...);
}
using cuda::Driver;
static_assert(fits(&Driver::version, cuDriverGetVersion) && fits(&Driver::current_device, cuCtxGetDevice) &&
              fits(&Driver::uuid, cuDeviceGetUuid) && fits(&Driver::attribute, cuDeviceGetAttribute) &&
              fits(&Driver::is_capturing, cuStreamIsCapturing) &&
              fits(&Driver::exchange_capture_mode, cuThreadExchangeStreamCaptureMode) &&
              fits(&Driver::pin, cuMemHostRegister_v2) &&
              fits(&Driver::address_of, cuMemHostGetDevicePointer_v2) &&
              fits(&Driver::write, cuStreamWriteValue64_v2));

}  // namespace

// Prints what each call returns.
extern "C" void call_real_nccl() {
  ncclComm_t comm = nullptr;
  for (const ncclResult_t result :
       {ncclGroupStart(), ncclGroupEnd(), ncclGroupEnd(),
        ncclAllReduce(nullptr, nullptr, 1, ncclFloat, ncclSum, nullptr, nullptr),
        ncclReduceScatter(nullptr, nullptr, 1, ncclFloat, ncclSum, nullptr, nullptr),
        ncclReduce(nullptr, nullptr, 1, ncclFloat, ncclSum, 0, nullptr, nullptr),
        ncclAllGather(nullptr, nullptr, 1, ncclFloat, nullptr, nullptr),
        ncclBcast(nullptr, 1, ncclFloat, 0, nullptr, nullptr),
        ncclSend(nullptr, 1, ncclFloat, 0, nullptr, nullptr),
        ncclRecv(nullptr, 1, ncclFloat, 0, nullptr, nullptr), ncclCommSplit(nullptr, 0, 0, &comm, nullptr),
        ncclCommAbort(nullptr), ncclCommDestroy(nullptr)}) {
    std::printf("%d ", result);
  }
  // NCCL refuses the config before it looks at the ID, with a GPU or without.
  ncclConfig_t unset{};
  std::printf("%d\n", ncclCommInitRankConfig(&comm, 2, {}, 1, &unset));
}

int main() {
  call_real_nccl();
}
