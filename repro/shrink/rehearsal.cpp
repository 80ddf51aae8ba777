#include "repro/shrink/rehearsal.hpp"

#include <algorithm>
#include <utility>

#include "analyzer/compatibility.hpp"
#include "analyzer/hash.hpp"
#include "analyzer/job.hpp"

namespace doctor {
namespace {

using namespace std::chrono_literals;

constexpr Duration kWatchedFor = 20s;

class Rehearsal {
 public:
  explicit Rehearsal(const Program& program) : program_(program), next_(program.parts.size()) {
    for (int number = 0; number < std::ssize(program.parts); ++number) {
      Rank& rank = ranks_.emplace_back();
      rank.identity = {.rank = number,
                       .size = static_cast<int>(program.parts.size()),
                       .tracer = "native",
                       .one_host = true};
      rank.state = ProcessState::running;
      for (std::size_t i = 0; i < program.groups.size(); ++i) {
        rank.groups.push_back({.key = i + 1,
                               .name = i == 0 ? "world" : std::to_string(i),
                               .members = std::make_shared<const std::vector<int>>(program.groups[i])});
      }
    }
  }

  Evidence run() && {
    for (bool moved = true; std::exchange(moved, false);) {
      for (Rank& rank : ranks_) moved = advance(rank) || moved;
    }
    for (Rank& rank : ranks_) {
      rank.observed = now_ + kWatchedFor;
      rank.unchanged_for = kWatchedFor;
    }
    return {.ranks = std::move(ranks_), .run = {.monitored = true}};
  }

 private:
  bool advance(Rank& rank) {
    if (rank.ended) return false;
    if (!rank.open.empty()) return finish_if_matched(rank);
    const Part& part = program_.parts[rank.number()];
    const std::size_t before_last = part.usual.size() * (program_.turns - 1);
    const std::size_t at = next_[rank.number()];
    const std::vector<Act>& acts = at < before_last ? part.usual : part.last;
    const std::size_t index = at < before_last ? at % acts.size() : at - before_last;
    if (index < acts.size() && acts[index].sort == Act::Sort::stall) return false;
    ++next_[rank.number()];
    if (index < acts.size() && acts[index].sort == Act::Sort::issue) {
      issue(rank, acts[index], hash_of(line_of(acts), index) | 1);
    } else {
      rank.ended = rank.exit_called = now_ += 1ms;
      rank.exit_code = index < acts.size() ? 1 : 0;
      rank.state = ProcessState::ended;
    }
    return true;
  }

  std::size_t line_of(const std::vector<Act>& acts) {
    return lines_.try_emplace(shape_of(acts), lines_.size()).first->second;
  }

  void issue(Rank& rank, const Act& act, std::uint64_t line) {
    const bool names_a_peer = has_peer(act.kind) && act.peer != kAnyPeer;
    Operation op{
        .id = rank.history.size() + 1,
        .group = act.group + 1,
        .count = act.count,
        .issued = rank.last_progress = now_ += 1ms,
        .stack = std::make_shared<const Stack>(Stack{.hash = line}),
        .details = std::make_shared<Details>(Details{{}, act.send_sizes, act.recv_sizes}),
        .peer = names_a_peer ? rank_in_group(rank.groups[act.group], act.peer).value_or(0) : act.peer,
        .tag = act.tag,
        .thread = 1,
        .kind = act.kind,
        .dtype = act.dtype,
        .item_size = size_of(act.dtype),
        .reduction = act.reduction,
        .flags = static_cast<std::uint8_t>(op_flag::kGloo | (act.send_sizes.empty() ? 0 : op_flag::kUneven))};
    op.position = rank.issued[channel_of(op)]++;
    rank.history.push_back(op);
    rank.open = {{op, open_flag::kWaiting, 1, now_}};
  }

  [[nodiscard]] bool is_matched(const Rank& rank, const Operation& op) const {
    const std::vector<int>& members = *rank.groups[op.group - 1].members;
    const int me = rank_in_group(rank.groups[op.group - 1], rank.number()).value_or(0);
    if (is_point_to_point(op.kind)) {
      const bool sends = op.kind == OpKind::send;
      const Channel back{op.group, sends ? Lane::recv : Lane::send, me, op.tag};
      const Operation* theirs =
          op.peer >= 0 ? find_operation(ranks_[members[op.peer]], back, op.position) : nullptr;
      return theirs != nullptr && (sends ? message_fits(op, *theirs) : message_fits(*theirs, op));
    }
    for (std::size_t i = 0; i < members.size(); ++i) {
      const Operation* theirs = find_operation(ranks_[members[i]], channel_of(op), op.position);
      if (theirs == nullptr || terms_of(*theirs, members.size()).value_or(Terms{}).on_the_wire() !=
                                   terms_of(op, members.size()).value_or(Terms{}).on_the_wire())
        return false;
      if (op.kind == OpKind::all_to_all && bytes_sent(*theirs, me) != bytes_expected(op, i)) return false;
    }
    return true;
  }

  bool finish_if_matched(Rank& rank) {
    Operation& op = rank.history.back();
    if (!is_matched(rank, op)) return false;
    op.outcome = Outcome::completed;
    op.ended = rank.last_progress = now_ += 1ms;
    rank.open.clear();
    return true;
  }

  const Program& program_;
  std::vector<Rank> ranks_;
  std::vector<std::size_t> next_;
  std::map<decltype(shape_of({})), std::size_t> lines_;
  Time now_{};
};

}  // namespace

Evidence rehearse(const Program& program) {
  return Rehearsal(program).run();
}

}  // namespace doctor
