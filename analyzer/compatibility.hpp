// Which operations can meet at one position. Shape, call site, step and the async flag never decide it.
#pragma once

#include <tuple>

#include "analyzer/model.hpp"

namespace doctor {

// What every member of a collective must agree on. all_to_all's sizes are compared pair by pair instead.
struct Terms {
  OpKind kind = OpKind::unknown;
  std::int32_t root = 0;
  std::uint64_t bytes = 0;  // or a hash of the per-member sizes, which all members list alike
  Dtype dtype = Dtype::other;
  Reduction reduction = Reduction::none;
  auto operator<=>(const Terms&) const = default;

  // If these agree, the operation completes, whatever it computes.
  [[nodiscard]] auto on_the_wire() const { return std::tuple(kind, root, bytes); }
};

// Empty if the per-member sizes that it needs were lost.
std::optional<Terms> terms_of(const Operation& op, std::size_t members);

// For an all_to_all whose terms are known.
std::uint64_t bytes_sent(const Operation& op, std::size_t to_member);
std::uint64_t bytes_expected(const Operation& op, std::size_t from_member);

bool message_fits(const Operation& send, const Operation& recv);

}  // namespace doctor
