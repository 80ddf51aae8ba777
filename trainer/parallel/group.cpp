#include "trainer/parallel/group.hpp"

// Newer PyTorch has new names for these collectives, and older has only these.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace doctor::train {

Work Group::all_reduce(const at::Tensor& tensor, std::string_view subject, Site site) const {
  const auto scope = trace::Scope::collective(subject, site);
  std::vector tensors{tensor};
  return group_->allreduce(tensors);
}

Work Group::reduce_scatter(at::Tensor part, at::Tensor whole, std::string_view subject, Site site) const {
  const auto scope = trace::Scope::collective(subject, site);
  return group_->_reduce_scatter_base(part, whole);
}

Work Group::all_gather(at::Tensor whole, at::Tensor part, std::string_view subject, Site site) const {
  const auto scope = trace::Scope::collective(subject, site);
  return group_->_allgather_base(whole, part);
}

at::Tensor Group::gathered(const at::Tensor& part, std::string_view subject, Site site) const {
  std::vector<std::int64_t> shape = part.sizes().vec();
  shape[0] *= size();
  at::Tensor whole = part.new_empty(shape);
  all_gather(whole, part.contiguous(), subject, site)->wait();
  return whole;
}

void Group::barrier(Site site) const {
  const auto scope = trace::Scope::collective("", site);
  c10d::BarrierOptions options;
  options.device = device_;
  if (device_.has_index()) options.device_ids = {device_.index()};
  group_->barrier(options)->wait();
}

}  // namespace doctor::train
