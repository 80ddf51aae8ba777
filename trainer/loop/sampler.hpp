#pragma once

#include "trainer/loop/optimizer.hpp"

namespace doctor::train {

// Now and then, gives the tracer a few values of each tensor that the optimizer updates.
class Sampler {
 public:
  Sampler(const Optimizer& optimizer, const Strategy& strategy, const Mesh& mesh,
          trace::Site site = trace::Site::here());

  void before_step();

 private:
  struct Watched {
    at::Tensor value;
    at::Tensor indices;
    std::uint32_t id;
  };

  std::vector<Watched> watched_;
  at::Tensor first_values_;
  std::uint32_t updates_ = 0;
};

}  // namespace doctor::train
