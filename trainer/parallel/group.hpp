#pragma once

#include <ATen/core/Tensor.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "trainer/trace.hpp"

namespace doctor::train {

using Work = c10::intrusive_ptr<c10d::Work>;

// A process group whose every collective tells the tracer what it carries and which line asked for it.
// Those that return a Work must be waited for.
class Group {
 public:
  using Site = trace::Site;

  Group(c10::intrusive_ptr<c10d::ProcessGroup> group, c10::Device device)
      : group_(std::move(group)), device_(device) {}

  [[nodiscard]] int rank() const { return group_->getRank(); }
  [[nodiscard]] int size() const { return group_->getSize(); }
  [[nodiscard]] const auto& process_group() const { return group_; }

  // These sum.
  [[nodiscard]] Work all_reduce(const at::Tensor& tensor, std::string_view subject,
                                Site site = Site::here()) const;
  [[nodiscard]] Work reduce_scatter(at::Tensor part, at::Tensor whole, std::string_view subject,
                                    Site site = Site::here()) const;

  // `whole` is the members' parts, joined along the first dimension.
  [[nodiscard]] Work all_gather(at::Tensor whole, at::Tensor part, std::string_view subject,
                                Site site = Site::here()) const;
  [[nodiscard]] at::Tensor gathered(const at::Tensor& part, std::string_view subject,
                                    Site site = Site::here()) const;

  void barrier(Site site = Site::here()) const;

 private:
  c10::intrusive_ptr<c10d::ProcessGroup> group_;
  c10::Device device_;
};

}  // namespace doctor::train
