// A test double for the CUDA driver and runtime: a stream is a thread, and a graph is a list of its work.
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "tests/nccl/double/device.hpp"
#include "tests/nccl/double/hooks.hpp"

struct DoubleGraph {
  std::vector<std::function<void()>> nodes;
};

struct DoubleStream {
  std::mutex lock;
  std::deque<std::function<void()>> work;  // the first is running
  DoubleGraph* capture = nullptr;

  bool is_idle() {
    const std::scoped_lock held(lock);
    return work.empty();
  }

  [[noreturn]] void serve() {
    while (true) {
      poll_until([&] { return !is_idle(); });
      std::unique_lock held(lock);
      const auto next = work.front();
      held.unlock();
      next();
      held.lock();
      work.pop_front();
    }
  }
};

namespace {

constexpr int kFailed = 1;

std::span<std::byte> pinned;
thread_local int capture_mode = 0;

struct InCall {
  explicit InCall(const char* called) : name(called) { tell(true); }
  ~InCall() { tell(false); }
  void tell(bool entering) const {
    if (auto* hook = driver_hooks().on_call) hook(name, entering);
  }
  const char* name;
};

bool is_pinned(const void* address) {
  return address >= pinned.data() && address < pinned.data() + pinned.size();
}

}  // namespace

DriverHooks& driver_hooks() {
  static DriverHooks hooks;
  return hooks;
}

bool is_capturing(cudaStream_t stream) {
  return stream->capture != nullptr;
}

void enqueue(cudaStream_t stream, std::function<void()> work, const char* kernel) {
  if (kernel != nullptr) {
    const InCall call("cudaLaunchKernel");
    work = [kernel, body = std::move(work)] {
      if (auto* hook = driver_hooks().on_kernel) hook(kernel, false);
      body();
      if (auto* hook = driver_hooks().on_kernel) hook(kernel, true);
    };
  }
  if (is_capturing(stream)) return stream->capture->nodes.push_back(std::move(work));
  const std::scoped_lock held(stream->lock);
  stream->work.push_back(std::move(work));
}

extern "C" {

cudaError_t cudaSetDevice(int /*device*/) {
  const char* injection = std::getenv("CUDA_INJECTION64_PATH");
  if (void* library = injection != nullptr ? dlopen(injection, RTLD_NOW) : nullptr)
    reinterpret_cast<int (*)()>(dlsym(library, "InitializeInjection"))();
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, std::size_t size) {
  *memory = std::malloc(size);
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  *stream = new DoubleStream;
  std::thread(&DoubleStream::serve, *stream).detach();
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return stream->is_idle() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const InCall runtime("cudaStreamSynchronize");
  const InCall driver("cuStreamSynchronize");
  poll_until([&] { return stream->is_idle(); });
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  stream->capture = new DoubleGraph;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = std::exchange(stream->capture, nullptr);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* runnable, cudaGraph_t graph, unsigned long long /*flags*/) {
  *runnable = new DoubleGraph(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  for (const auto& node : graph->nodes) enqueue(stream, node);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  return cudaGraphDestroy(graph);
}

void doubleSpin(double seconds, cudaStream_t stream) {
  enqueue(
      stream, [=] { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }, "_Z8spin_form");
}

int cuDriverGetVersion(int* version) {
  *version = 13000;
  return 0;
}

int cuCtxGetDevice(int* device) {
  *device = static_cast<int>(setting("DOUBLE_GPU", 0));
  return 0;
}

int cuDeviceGetUuid(std::array<unsigned char, 16>* uuid, int device) {
  uuid->fill(static_cast<unsigned char>(0xa0 + device));
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  *value = attribute == 122 ? static_cast<int>(setting("DOUBLE_STREAM_WRITES", 1)) : 0;
  return 0;
}

int cuStreamIsCapturing(cudaStream_t stream, int* status) {
  *status = is_capturing(stream) ? 1 : 0;
  return 0;
}

int cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return 0;
}

int cuMemHostRegister_v2(std::byte* pages, std::size_t size, unsigned flags) {
  const bool whole = (reinterpret_cast<std::uintptr_t>(pages) | size) % getpagesize() == 0;
  if (!whole || flags != 3 || capture_mode != 2 || is_pinned(pages)) return kFailed;
  pinned = {pages, size};
  return 0;
}

int cuMemHostGetDevicePointer_v2(void** address, void* word, unsigned /*flags*/) {
  *address = word;
  return is_pinned(word) ? 0 : kFailed;
}

// On a GPU, either would spoil the job.
int cuStreamWriteValue64_v2(cudaStream_t stream, std::atomic<std::uint64_t>* word, std::uint64_t value,
                            unsigned /*flags*/) {
  if (!is_pinned(word) || is_capturing(stream)) std::abort();
  enqueue(stream, [=] { word->store(value); });
  return 0;
}
}
