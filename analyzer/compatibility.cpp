#include "analyzer/compatibility.hpp"

#include <algorithm>

#include "analyzer/hash.hpp"

namespace doctor {
namespace {

bool is_whole(const std::vector<std::int64_t>& sizes, std::size_t members) {
  return sizes.size() == members && std::ranges::none_of(sizes, [](std::int64_t size) { return size < 0; });
}

}  // namespace

std::optional<Terms> terms_of(const Operation& op, std::size_t members) {
  Terms terms{.kind = op.kind, .root = op.peer, .bytes = op.bytes()};
  // Moving bytes under another dtype is legal. Reducing them under another is not.
  if (op.reduction != Reduction::none) {
    terms.dtype = op.dtype;
    terms.reduction = op.reduction;
  }
  if (op.kind == OpKind::all_to_all) terms.bytes = 0;
  if (!op.has(op_flag::kUneven)) return terms;

  if (!op.details) return std::nullopt;
  const bool sends = is_whole(op.details->send_sizes, members);
  const bool receives = is_whole(op.details->recv_sizes, members);
  if (op.kind == OpKind::all_to_all) return sends && receives ? std::optional(terms) : std::nullopt;
  if (!sends && !receives) return std::nullopt;
  terms.bytes = hash_of(sends ? op.details->send_sizes : op.details->recv_sizes);
  return terms;
}

std::uint64_t bytes_sent(const Operation& op, std::size_t to_member) {
  return op.has(op_flag::kUneven) ? op.details->send_sizes[to_member] : op.bytes();
}

std::uint64_t bytes_expected(const Operation& op, std::size_t from_member) {
  return op.has(op_flag::kUneven) ? op.details->recv_sizes[from_member] : op.bytes();
}

// Gloo lets a message be shorter than the buffer that receives it.
bool message_fits(const Operation& send, const Operation& recv) {
  return send.has(op_flag::kGloo) ? send.bytes() <= recv.bytes() : send.bytes() == recv.bytes();
}

}  // namespace doctor
