#include "analyzer/read/untraced_job.hpp"

#include <numeric>

#include "analyzer/frames.hpp"

namespace doctor {

Rank& UntracedJob::rank(int number) {
  const auto [entry, is_new] = ranks.try_emplace(number);
  if (is_new) {
    entry->second.identity = {.rank = number, .tracer = "log"};
    entry->second.flags = process_flag::kCountersFull;  // so that a count that is not given is not zero
    size = std::max(size, number + 1);
  }
  return entry->second;
}

Evidence UntracedJob::finish() && {
  std::vector<int> everyone(size);
  std::iota(everyone.begin(), everyone.end(), 0);
  if (!size_known) everyone.push_back(kUnknownMember);
  const Group world{
      .key = kDefaultGroup, .name = "world", .members = std::make_shared<const std::vector<int>>(everyone)};
  for (const GroupKey key : aliases) ranks.begin()->second.groups.emplace_back(world).key = key;
  rest.ranks.reserve(ranks.size());
  for (auto& [number, one] : ranks) {
    one.identity.size = size;
    one.groups.push_back(world);
    rest.ranks.push_back(std::move(one));
  }
  return std::move(rest);
}

// It counts as timed, since nothing shows that the rank's thread was in it, and so it proves no cycle.
void add_wait(Rank& rank, const Operation& op) {
  rank.open.push_back({op, open_flag::kWaiting | open_flag::kTimed});
}

std::shared_ptr<const Stack> stack_from(std::span<const Frame> frames) {
  constexpr std::string_view kInTorch = "/torch/distributed/";
  std::vector<const Frame*> pointers;
  std::string torch_folder;
  for (const Frame& frame : frames) {
    pointers.push_back(&frame);
    if (const auto at = frame.file.find(kInTorch); at != std::string::npos)
      torch_folder = frame.file.substr(0, at) + "/torch";
  }
  return frames.empty() ? nullptr : std::make_shared<const Stack>(stack_of(pointers, torch_folder));
}

}  // namespace doctor
