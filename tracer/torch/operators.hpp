// How to read each c10d operator's arguments. The portable tracer's operators.py says the same.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <array>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <vector>

#include "tracer/ring/call.hpp"

namespace doctor::tracer {

enum class Layout : std::uint8_t {
  single,        // one tensor's size says it all
  coalesced,     // several operations of one kind
  gather_list,   // argument 0 holds a tensor from each member
  scatter_list,  // argument 1 holds a tensor for each member
  both_lists,    // all_to_all
  splits,        // all_to_all_single
  no_data,
};

struct Operator {
  const char* name;
  OpKind kind;
  std::size_t own;  // the argument that holds this rank's share
  Layout layout;
};

constexpr std::array kOperators{
    Operator{"allreduce_", OpKind::all_reduce, 0, Layout::single},
    Operator{"allreduce_coalesced_", OpKind::all_reduce, 0, Layout::coalesced},
    Operator{"broadcast_", OpKind::broadcast, 0, Layout::single},
    Operator{"reduce_", OpKind::reduce, 0, Layout::single},
    Operator{"allgather_", OpKind::all_gather, 1, Layout::gather_list},
    Operator{"_allgather_base_", OpKind::all_gather, 1, Layout::single},
    Operator{"allgather_coalesced_", OpKind::all_gather, 1, Layout::coalesced},
    Operator{"allgather_into_tensor_coalesced_", OpKind::all_gather, 1, Layout::coalesced},
    Operator{"gather_", OpKind::gather, 1, Layout::single},
    Operator{"gather_into_tensor_", OpKind::gather, 1, Layout::single},
    Operator{"scatter_", OpKind::scatter, 0, Layout::single},
    Operator{"reduce_scatter_", OpKind::reduce_scatter, 0, Layout::scatter_list},
    Operator{"_reduce_scatter_base_", OpKind::reduce_scatter, 0, Layout::single},
    Operator{"reduce_scatter_tensor_coalesced_", OpKind::reduce_scatter, 0, Layout::coalesced},
    Operator{"alltoall_", OpKind::all_to_all, 1, Layout::both_lists},
    Operator{"alltoall_base_", OpKind::all_to_all, 1, Layout::splits},
    Operator{"barrier", OpKind::barrier, 0, Layout::no_data},
    Operator{"monitored_barrier_", OpKind::monitored_barrier, 0, Layout::no_data},
    Operator{"send", OpKind::send, 0, Layout::single},
    Operator{"recv_", OpKind::recv, 0, Layout::single},
    Operator{"recv_any_source_", OpKind::recv, 0, Layout::single},
};

inline Dtype dtype_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kFloat:
      return Dtype::float32;
    case at::kDouble:
      return Dtype::float64;
    case at::kHalf:
      return Dtype::float16;
    case at::kBFloat16:
      return Dtype::bfloat16;
    case at::kChar:
      return Dtype::int8;
    case at::kByte:
      return Dtype::uint8;
    case at::kShort:
      return Dtype::int16;
    case at::kInt:
      return Dtype::int32;
    case at::kLong:
      return Dtype::int64;
    case at::kBool:
      return Dtype::boolean;
    default:
      return Dtype::other;
  }
}

inline void describe_tensor(const at::Tensor& tensor, Call& call) {
  call.count = tensor.numel();
  call.dtype = dtype_of(tensor);
  call.item_size = static_cast<std::uint8_t>(tensor.element_size());
  call.shape = tensor.sizes().data();
  call.dimensions = static_cast<std::uint32_t>(tensor.dim());
}

using Splits = std::vector<std::int64_t>;

// Bytes for and from each member. It must outlive the Call that it is attached to.
struct PeerSizes {
  std::vector<std::int64_t> send;
  std::vector<std::int64_t> recv;

  static std::vector<std::int64_t> of_list(c10::ArrayRef<at::Tensor> tensors) {
    std::vector<std::int64_t> sizes;
    for (const at::Tensor& tensor : tensors) sizes.push_back(tensor.numel() * tensor.element_size());
    return sizes;
  }

  // It takes all_to_all_single's arguments, in their order.
  static PeerSizes of_splits(const at::Tensor& output, const at::Tensor& input,
                             const c10d::ProcessGroup& group, Splits output_rows, Splits input_rows) {
    const auto in_bytes = [members = group.getSize()](const at::Tensor& tensor, Splits sizes) {
      const std::int64_t bytes = tensor.numel() * tensor.element_size();
      for (std::int64_t& size : sizes) size = bytes == 0 ? 0 : size * (bytes / tensor.size(0));
      if (sizes.empty()) sizes.assign(members, bytes / members);
      return sizes;
    };
    return {in_bytes(input, std::move(input_rows)), in_bytes(output, std::move(output_rows))};
  }

  // Says nothing when every size is the call's own.
  void attach_if_uneven(Call& call) const {
    const auto differs = [&](std::int64_t size) {
      return static_cast<std::uint64_t>(size) != call.count * call.item_size;
    };
    if (std::ranges::none_of(send, differs) && std::ranges::none_of(recv, differs)) return;
    if (!send.empty() && !recv.empty() && send.size() != recv.size()) return;  // the back end will refuse it
    call.members = static_cast<std::uint32_t>(std::max(send.size(), recv.size()));
    call.send_sizes = send.empty() ? nullptr : send.data();
    call.recv_sizes = recv.empty() ? nullptr : recv.data();
  }
};

}  // namespace doctor::tracer
