// Stands in for nccl.cpp when PyTorch has no CUDA, or CUDA's headers are missing.
#include <stdexcept>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "trainer/parallel/backends.hpp"

namespace doctor::train {

int gpu_count() {
  return 0;
}

c10::Device take_gpu(int /*index*/) {
  throw std::logic_error("this build has no CUDA");
}

c10::intrusive_ptr<c10d::Backend> make_nccl(const BackendRequest& /*request*/) {
  throw std::logic_error("this build has no NCCL");
}

}  // namespace doctor::train
