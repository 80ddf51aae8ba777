#include "repro/shrink/cast.hpp"

#include <algorithm>
#include <numeric>

#include "analyzer/compatibility.hpp"

namespace doctor {
namespace {

template <typename Visit>
void for_each_act(Program& program, Visit visit) {
  for (Part& part : program.parts) {
    std::ranges::for_each(part.usual, visit);
    std::ranges::for_each(part.last, visit);
  }
}

void scale_down(Program& program) {
  constexpr std::uint64_t kLarge = 4 << 20;
  std::map<std::uint64_t, std::uint64_t> scaled;
  const auto scale = [&](std::uint64_t bytes) {
    return bytes < kLarge ? bytes : scaled.try_emplace(bytes, kLarge + 1024 * scaled.size()).first->second;
  };
  for_each_act(program, [&](Act& act) {
    act.count = scale(act.count * size_of(act.dtype)) / size_of(act.dtype);
    for (auto* sizes : {&act.send_sizes, &act.recv_sizes}) {
      for (std::int64_t& size : *sizes) size = static_cast<std::int64_t>(scale(size));
    }
  });
}

void replace_reductions(Program& program) {
  bool has_sum = false;
  for_each_act(program, [&](const Act& act) { has_sum = has_sum || act.reduction == Reduction::sum; });
  for_each_act(program, [&](Act& act) {
    if (act.reduction == Reduction::avg || act.reduction >= Reduction::premul_sum)
      act.reduction = has_sum ? Reduction::product : Reduction::sum;
  });
}

}  // namespace

Cast::Cast(const Job& job, const std::set<int>& ranks, const std::vector<int>& culprits) : job_(job) {
  for (const int rank : ranks) program_.parts.push_back({rank, std::ranges::count(culprits, rank) != 0});
  std::vector<int>& world = program_.groups.emplace_back(ranks.size());
  std::iota(world.begin(), world.end(), 0);
}

std::optional<int> Cast::rank_of(int recorded_rank) const {
  const auto found = std::ranges::find(program_.parts, recorded_rank, &Part::recorded_rank);
  if (found == program_.parts.end()) return std::nullopt;
  return static_cast<int>(found - program_.parts.begin());
}

std::size_t Cast::group_of(const Group& group, const std::set<int>& members) {
  if (group.is_world() && group.lane.empty()) return 0;
  const auto [entry, is_new] = groups_.try_emplace(group.key, program_.groups.size());
  if (is_new) program_.groups.emplace_back(members.begin(), members.end());
  return entry->second;
}

std::optional<Act> Cast::act_of(int recorded_rank, const Operation& op, std::optional<int> awaited) {
  const Group* group = job_.group(op.group);
  if (group == nullptr || op.kind == OpKind::unknown || op.kind >= OpKind::create_group) return std::nullopt;
  std::set<int> members{rank_of(recorded_rank).value()};
  for (const int member : *group->members) {
    if (const auto rank = rank_of(member)) members.insert(*rank);
  }
  if (awaited) members.insert(rank_of(*awaited).value());

  const bool is_plain = op.dtype != Dtype::other && op.dtype <= Dtype::boolean;
  const bool reduces =
      op.kind == OpKind::all_reduce || op.kind == OpKind::reduce || op.kind == OpKind::reduce_scatter;
  Act act{.kind = op.kind,
          .group = group_of(*group, members),
          .tag = std::max(op.tag, 0),
          .count = op.item_size == 0 ? 1
                   : is_plain        ? op.count
                                     : op.bytes(),
          .dtype = is_plain            ? op.dtype
                   : op.item_size == 0 ? Dtype::float32
                                       : Dtype::uint8,
          .reduction = reduces ? std::max(op.reduction, Reduction::sum) : Reduction::none,
          .site = op.site()};
  if (op.kind == OpKind::barrier || op.kind == OpKind::monitored_barrier) act.count = 0;
  if (has_peer(op.kind)) {
    const auto recorded_peer = rank_of(job_.peer_of(op).value_or(-1));
    act.peer = op.peer == kAnyPeer ? kAnyPeer
                                   : recorded_peer.value_or(awaited ? *rank_of(*awaited) : *members.begin());
  }
  if (op.has(op_flag::kUneven) && op.kind == OpKind::all_to_all && terms_of(op, group->members->size())) {
    act.count = 0;
    act.dtype = Dtype::uint8;
    for (const int member : program_.groups[act.group]) {
      const auto place = rank_in_group(*group, program_.parts[member].recorded_rank);
      act.send_sizes.push_back(place ? op.details->send_sizes[*place] : 0);
      act.recv_sizes.push_back(place ? op.details->recv_sizes[*place] : 0);
    }
  } else if (op.has(op_flag::kUneven) && op.details) {  // Gloo has no other uneven collective
    const auto& sizes = op.details->send_sizes.empty() ? op.details->recv_sizes : op.details->send_sizes;
    act.count = std::accumulate(sizes.begin(), sizes.end(), std::int64_t{0}) / size_of(act.dtype);
  }
  return act;
}

Program Cast::finish() && {
  scale_down(program_);
  replace_reductions(program_);
  return std::move(program_);
}

}  // namespace doctor
