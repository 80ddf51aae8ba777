// What PyTorch and NCCL call operations and dtypes.
#pragma once

#include <string_view>

#include "analyzer/model.hpp"

namespace doctor {

// Takes "all_reduce", "AllReduce", "_ALLGATHER_BASE", "all_gather_into_tensor" and so on.
OpKind kind_named(std::string_view name);

// Takes c10's names, such as "BFloat16". Any other leaves a count that is one of elements.
void set_dtype(std::string_view name, Operation& op);

// Whether the members of such a collective must agree on a size that PyTorch reports.
constexpr bool has_common_size(OpKind kind) {
  return kind == OpKind::all_reduce || kind == OpKind::broadcast || kind == OpKind::reduce ||
         kind == OpKind::all_gather || kind == OpKind::reduce_scatter;
}

constexpr bool reduces(OpKind kind) {
  return kind == OpKind::all_reduce || kind == OpKind::reduce || kind == OpKind::reduce_scatter;
}

}  // namespace doctor
