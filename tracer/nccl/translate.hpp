// From NCCL's numbers and names to the ring's.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "tracer/ring/call.hpp"

namespace doctor::nccl {

struct Type {
  std::string_view name;
  Dtype dtype;
  std::uint8_t size;
};

// By ncclDataType_t.
constexpr auto kTypes = std::to_array<Type>({{"ncclInt8", Dtype::int8, 1},
                                             {"ncclUint8", Dtype::uint8, 1},
                                             {"ncclInt32", Dtype::int32, 4},
                                             {"ncclUint32", Dtype::other, 4},
                                             {"ncclInt64", Dtype::int64, 8},
                                             {"ncclUint64", Dtype::other, 8},
                                             {"ncclFloat16", Dtype::float16, 2},
                                             {"ncclFloat32", Dtype::float32, 4},
                                             {"ncclFloat64", Dtype::float64, 8},
                                             {"ncclBfloat16", Dtype::bfloat16, 2},
                                             {"ncclFloat8e4m3", Dtype::other, 1},
                                             {"ncclFloat8e5m2", Dtype::other, 1}});

// By ncclRedOp_t. Higher numbers are those that ncclRedOpCreatePreMulSum gives out.
constexpr std::array kReductions{Reduction::sum, Reduction::product, Reduction::max, Reduction::min,
                                 Reduction::avg};

constexpr Reduction reduction_of(int number) {
  return static_cast<std::size_t>(number) < kReductions.size() ? kReductions[number] : Reduction::premul_sum;
}

// A type that is newer than we are has no size, and so is not compared.
constexpr Type type_of(int number) {
  return static_cast<std::size_t>(number) < kTypes.size() ? kTypes[number] : Type{};
}

inline Type type_named(const char* text) {
  const std::string_view name = text != nullptr ? text : "";
  if (name == "Unknown") return kTypes[1];  // NCCL has no name for uint8
  const auto* found = std::ranges::find(kTypes, name, &Type::name);
  return found != kTypes.end() ? *found : Type{};
}

inline OpKind kind_named(const char* text) {
  using Named = std::pair<std::string_view, OpKind>;
  constexpr auto kKinds = std::to_array<Named>({{"AllReduce", OpKind::all_reduce},
                                                {"AllGather", OpKind::all_gather},
                                                {"ReduceScatter", OpKind::reduce_scatter},
                                                {"Broadcast", OpKind::broadcast},
                                                {"Reduce", OpKind::reduce},
                                                {"Send", OpKind::send},
                                                {"Recv", OpKind::recv},
                                                {"AlltoAll", OpKind::all_to_all},
                                                {"Gather", OpKind::gather},
                                                {"Scatter", OpKind::scatter}});
  const auto* found = std::ranges::find(kKinds, std::string_view(text != nullptr ? text : ""), &Named::first);
  return found != kKinds.end() ? found->second : OpKind::unknown;
}

constexpr Call call_of(OpKind kind, std::size_t count, Type type, int peer) {
  const bool has_peer = kind == OpKind::broadcast || kind == OpKind::reduce || kind == OpKind::gather ||
                        kind == OpKind::scatter || is_point_to_point(kind);
  return {.count = count,
          .peer = has_peer ? peer : 0,
          .kind = kind,
          .dtype = type.dtype,
          .item_size = type.size,
          .flags = op_flag::kDetached};
}

}  // namespace doctor::nccl
