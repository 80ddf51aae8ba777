#pragma once

#include <cstdint>

#include "tracer/ring/vocabulary.hpp"

namespace doctor {

// An operation as a tracer describes it, before the ring gives it a position. Python fills this
// through ctypes, so the layout is part of the C interface.
struct Call {
  // Elements: of the whole tensor for all_reduce, broadcast, reduce, send and recv, and of one rank's
  // share for the others.
  std::uint64_t count = 0;
  const std::int64_t* shape = nullptr;
  // Bytes for and from each member, when they are not all `count`. An all_to_all gives both lists. An
  // all_gather gives `recv_sizes` and a reduce_scatter `send_sizes`.
  const std::int64_t* send_sizes = nullptr;
  const std::int64_t* recv_sizes = nullptr;
  std::uint32_t dimensions = 0;
  std::uint32_t members = 0;
  std::uint32_t group = 0;
  std::uint32_t stack = 0;
  std::int32_t peer = 0;
  std::int32_t tag = 0;
  OpKind kind = OpKind::unknown;
  Dtype dtype = Dtype::other;
  std::uint8_t item_size = 0;
  Reduction reduction = Reduction::none;
  std::uint8_t flags = 0;
  std::uint16_t label = 0;  // zero for the process's own
};

// Names an issued operation in later calls. Zero means that it was not recorded.
using Ticket = std::uint64_t;

// An operation of c10d's that has not yet come back from its back end.
struct CallInProgress {
  Ticket ticket = 0;
  std::uint32_t group = 0;
};

}  // namespace doctor
