#include "analyzer/words.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/trim.hpp>
#include <cstring>

namespace doctor {
namespace {

template <typename Enum, std::size_t Size>
std::string_view name_in(const std::array<std::string_view, Size>& names, Enum value) {
  const auto index = static_cast<std::size_t>(value);
  return index < Size ? names[index] : names[0];
}

std::string list_sizes(const std::vector<std::int64_t>& sizes) {
  constexpr std::ptrdiff_t kShown = 8;
  const auto end = sizes.begin() + std::min(kShown, std::ssize(sizes));
  return fmt::format("[{}{}]", fmt::join(sizes.begin(), end, ", "), end == sizes.end() ? "" : ", ...");
}

std::string describe_data(const Operation& op) {
  if (op.item_size == 0) return "";
  if (op.has(op_flag::kUneven) && op.details) {
    const auto list = [](std::string_view verb, const std::vector<std::int64_t>& sizes) {
      return sizes.empty() ? "" : fmt::format(" {} {}", verb, list_sizes(sizes));
    };
    return list("sends", op.details->send_sizes) + list("expects", op.details->recv_sizes) + " bytes";
  }
  const bool shaped = op.details && !op.details->shape.empty() && op.kind != OpKind::all_to_all;
  return fmt::format(" {} {}{}", shaped ? list_sizes(op.details->shape) : std::to_string(op.count),
                     op.dtype == Dtype::other ? "" : "x ", name_of(op.dtype));
}

std::string describe_peer(const Job& job, const Operation& op) {
  if (op.kind == OpKind::recv && op.peer == kAnyPeer) return " from any rank";
  if (op.peer == kUnknownPeer) return "";
  const int peer = job.peer_of(op).value_or(op.peer);
  switch (op.kind) {
    case OpKind::broadcast:
    case OpKind::scatter:
    case OpKind::recv:
      return fmt::format(" from rank {}", peer);
    case OpKind::reduce:
    case OpKind::gather:
    case OpKind::send:
      return fmt::format(" to rank {}", peer);
    default:
      return "";
  }
}

std::string first_line(const std::string& text) {
  constexpr std::size_t kLongest = 160;
  std::size_t end = std::min(text.find('\n'), text.size());
  if (end <= kLongest) return boost::trim_right_copy(text.substr(0, end));
  end = text.rfind(' ', kLongest);
  return text.substr(0, end != std::string::npos ? end : kLongest) + " ...";
}

}  // namespace

std::string name_ranks(std::vector<int> ranks) {
  std::ranges::sort(ranks);
  constexpr std::size_t kMaxRanges = 12;
  // The members of a large data-parallel group.
  if (const int stride = ranks.size() > kMaxRanges ? ranks[1] - ranks[0] : 0;
      stride > 1 &&
      std::ranges::adjacent_find(ranks, [&](int a, int b) { return b - a != stride; }) == ranks.end())
    return fmt::format("ranks {},{},...,{}", ranks[0], ranks[1], ranks.back());
  std::vector<std::string> ranges;
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    if (ranges.size() == kMaxRanges) {
      return fmt::format("ranks {} and {} more", fmt::join(ranges, ","), ranks.size() - first);
    }
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    ranges.push_back(first == last ? std::to_string(ranks[first])
                                   : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  return fmt::format("{} {}", ranks.size() == 1 ? "rank" : "ranks", fmt::join(ranges, ","));
}

std::string divergence_at(std::uint64_t step, const std::vector<int>& culprits,
                          const std::vector<int>& everyone) {
  return fmt::format("{} at step {}.",
                     culprits.empty() ? ranks_that(everyone, "disagree") : ranks_that(culprits, "diverged"),
                     step);
}

std::string name_hosts(const Job& job, const std::vector<int>& ranks) {
  constexpr std::size_t kMaxNamed = 4;
  std::set<std::string_view> seen;
  std::vector<std::string> names;
  for (const int number : ranks) {
    const Rank* rank = job.rank(number);
    if (rank == nullptr || rank->identity.host.empty() || !seen.insert(rank->identity.host).second) continue;
    if (names.size() < kMaxNamed) names.push_back(rank->identity.host);
  }
  if (seen.size() > kMaxNamed) names.back() = fmt::format("{} more hosts", seen.size() - kMaxNamed + 1);
  if (names.size() < 2) return names.empty() ? "" : names[0];
  return fmt::format("{} and {}", fmt::join(names.begin(), names.end() - 1, ", "), names.back());
}

std::string ranks_that(const std::vector<int>& ranks, std::string_view singular, std::string_view plural) {
  return fmt::format("R{} {}", name_ranks(ranks).substr(1), ranks.size() == 1 ? singular : plural);
}

std::string ranks_that(const std::vector<int>& ranks, std::string_view verb) {
  return ranks_that(ranks, verb, verb);
}

std::string_view name_of(OpKind kind) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"an operation", "all_reduce", "broadcast", "reduce", "all_gather", "gather", "scatter",
       "reduce_scatter", "all_to_all", "barrier", "monitored_barrier", "send", "recv", "new_group"});
  return name_in(kNames, kind);
}

std::string_view name_of(Dtype dtype) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"elements", "float32", "float64", "float16", "bfloat16", "int8",
                                       "uint8", "int16", "int32", "int64", "bool"});
  return name_in(kNames, dtype);
}

std::string_view name_of(Reduction reduction) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"?", "SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR", "PREMUL_SUM"});
  return name_in(kNames, reduction);
}

std::string name_group(const Group& group) {
  const std::string lane = group.lane.empty() ? "" : fmt::format(" on {}", group.lane);
  if (group.is_world() && !group.communicator) return "the default group" + lane;
  std::vector<int> known = *group.members;
  const std::size_t unseen = std::erase(known, kUnknownMember);
  if (group.communicator) {
    return fmt::format("communicator {} ({}{})",
                       group.description.empty() ? group.name.substr(0, 6) : group.description,
                       name_ranks(known), unseen > 0 ? fmt::format(" and {} unseen", unseen) : "");
  }
  const bool described = !group.description.empty() && group.description != "undefined";
  return fmt::format("group {} ({}{}){}", described ? group.description : group.name.substr(0, 8),
                     name_ranks(known), unseen > 0 ? " at least" : "", lane);
}

std::string name_label(const Label& label) {
  return label.module.empty() ? label.phase : fmt::format("{}: {}", label.phase, label.module);
}

std::string describe_in_group(const Job& job, const Operation& op) {
  std::string text = std::string(name_of(op.kind));
  if (op.label) text += fmt::format(" ({})", name_label(*op.label));
  text += describe_data(op) + describe_peer(job, op);
  if (op.reduction != Reduction::none && op.reduction != Reduction::sum) {
    text += fmt::format(" ({})", name_of(op.reduction));
  }
  if (op.tag != 0) text += fmt::format(" with tag {}", op.tag);
  return text;
}

std::string describe(const Job& job, const Operation& op) {
  const Group* group = job.group(op.group);
  if (op.kind == OpKind::create_group) {
    if (group == nullptr) return "creating a group";
    if (group->communicator) return "the creation of " + name_group(*group);
    return group->is_world() ? "init_process_group"
                             : fmt::format("new_group of {}", name_ranks(*group->members));
  }
  const std::string text = describe_in_group(job, op);
  if (group == nullptr) return job.in_hindsight ? text : text + " in an untraced group";
  return group->is_world() && group->lane.empty() ? text : fmt::format("{} in {}", text, name_group(*group));
}

std::string_view describe_device_state(const Rank& rank, const Operation& op) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {", state on its GPU unknown", ", queued on its GPU", ", running on its GPU", ", finished on its GPU"});
  return op.has(op_flag::kDetached) && !rank.device.settings.empty() ? name_in(kNames, op.device) : "";
}

std::string describe_process(const Rank& rank) {
  if (rank.exception) {
    const std::string message = first_line(rank.exception->message);
    return fmt::format("raised {}{}{}", rank.exception->type, message.empty() ? "" : ": ", message);
  }
  if (rank.oom_killed) return "killed by the kernel's out-of-memory killer (SIGKILL)";
  if (rank.signal) {
    const char* name = sigabbrev_np(*rank.signal);
    return name != nullptr ? fmt::format("killed by SIG{}", name)
                           : fmt::format("killed by signal {}", *rank.signal);
  }
  if (rank.exit_code) return fmt::format("exited with status {}", *rank.exit_code);
  switch (rank.state) {
    case ProcessState::running:
      return "running";
    case ProcessState::stopped:
      return "stopped by a signal or a debugger";
    case ProcessState::ended:
      return "ended without calling exit";
    default:
      return "in an unknown state";
  }
}

std::string in_seconds(Duration duration) {
  const double seconds = std::chrono::duration<double>(duration).count();
  return fmt::format("{:.{}f} s", seconds, seconds < 10 ? 1 : 0);
}

}  // namespace doctor
