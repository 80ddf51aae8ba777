#include <c10/cuda/CUDAFunctions.h>

#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using Nccl = c10d::ProcessGroupNCCL;
#else
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
using Nccl = c10d::nccl2::ProcessGroupNCCL;
#endif

#include "trainer/parallel/backends.hpp"

namespace doctor::train {

int gpu_count() {
  return c10::cuda::device_count();
}

c10::Device take_gpu(int index) {
  const c10::Device device(c10::kCUDA, static_cast<c10::DeviceIndex>(index));
  c10::cuda::set_device(device.index());
  return device;
}

c10::intrusive_ptr<c10d::Backend> make_nccl(const BackendRequest& request) {
  auto options = Nccl::Options::create();
  options->timeout = request.timeout;
  options->group_name = request.name;
  options->global_ranks_in_group = request.members;
  return c10::make_intrusive<Nccl>(request.store, request.rank, static_cast<int>(request.members.size()),
                                   options);
}

}  // namespace doctor::train
