// The parts of c10d whose headers are heavy, or are not there in every build of PyTorch.
#pragma once

#include <c10/core/Device.h>
#include <c10/util/intrusive_ptr.h>

#include <chrono>
#include <string>
#include <vector>

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace doctor::train {

struct BackendRequest {
  c10::intrusive_ptr<c10d::Store> store;
  std::string name;
  int rank;
  std::vector<std::uint64_t> members;
  std::chrono::milliseconds timeout;
  bool one_host;
};

c10::intrusive_ptr<c10d::Backend> make_gloo(const BackendRequest& request);

// Zero in a build without NCCL.
int gpu_count();
c10::Device take_gpu(int index);
c10::intrusive_ptr<c10d::Backend> make_nccl(const BackendRequest& request);

}  // namespace doctor::train
