// NCCL's own lines give each call's arguments, and not whether it finished.
#include <array>
#include <ranges>

#include "analyzer/hash.hpp"
#include "analyzer/read/log/log_waits.hpp"
#include "analyzer/read/spellings.hpp"

namespace doctor {
namespace {

// By ncclDataType_t and ncclRedOp_t.
constexpr auto kDtypeNames = std::to_array<std::string_view>(
    {"Char", "Byte", "Int", "Int", "Long", "Long", "Half", "Float", "Double", "BFloat16"});
constexpr std::array kReductions{Reduction::sum, Reduction::product, Reduction::max, Reduction::min,
                                 Reduction::avg};

Operation operation_of(const Membership::Call& call) {
  Operation op{.count = call.count, .peer = call.root, .kind = call.kind, .flags = op_flag::kDetached};
  set_dtype(call.datatype < kDtypeNames.size() ? kDtypeNames[call.datatype] : "", op);
  if (reduces(op.kind))
    op.reduction = call.reduction < kReductions.size() ? kReductions[call.reduction] : Reduction::premul_sum;
  return op;
}

}  // namespace

void add_nccl_calls(const LogFacts& facts, const Attribution& attribution, UntracedJob& job) {
  std::set<GroupKey> in_use;
  for (const auto& memberships : facts.memberships | std::views::values) {
    for (const Membership& one : memberships | std::views::values) {
      if (one.issued > 0 && !one.id.empty()) in_use.insert(hash_of(one.id, one.size));
    }
  }
  for (const auto& [process, memberships] : facts.memberships) {
    const auto number = attribution.rank_of_nccl(process);
    if (!number) continue;
    Rank& rank = job.rank(*number);
    std::tie(rank.identity.host, rank.identity.pid) = process;
    if (rank.identity.tracer != "log") continue;
    for (const Membership& one : memberships | std::views::values) {
      const GroupKey key = hash_of(one.id, one.size);
      if (!in_use.contains(key) || !rank.issued.try_emplace({key}, one.issued).second) continue;
      rank.groups.push_back(
          {.key = key, .name = one.id.substr(2), .communicator = Group::Place{one.rank, one.size}});
      std::uint64_t position = one.issued - one.latest.size();
      for (const Membership::Call& call : one.latest) {
        Operation& op = rank.history.emplace_back(operation_of(call));
        op.id = rank.history.size();
        op.group = key;
        op.position = position++;
      }
      // The log does not show in what order it used its communicators.
      rank.whole_from = rank.history.size() + 1;
      if (one.issued > 0 && !one.destroyed) rank.logged.push_back(one.last_call);
    }
  }
}

}  // namespace doctor
