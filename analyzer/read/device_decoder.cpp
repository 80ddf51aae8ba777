#include "analyzer/read/device_decoder.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

namespace doctor {
namespace {

Operation* find(Rank& rank, std::uint64_t id) {
  const auto found = std::ranges::lower_bound(rank.history, id, {}, &Operation::id);
  return found != rank.history.end() && found->id == id ? &*found : nullptr;
}

DeviceState state_of(std::uint32_t batch, std::uint64_t reading) {
  if (reading == progress::kUnknown) return DeviceState::unknown;
  if (reading >= progress::finished(batch)) return DeviceState::finished;
  return reading == progress::running(batch) ? DeviceState::running : DeviceState::queued;
}

// An abort makes a kernel leave as if it had finished, so nothing that the device says after it counts.
void abort_queue(std::uint32_t queue, GroupKey group, Time time, Rank& rank) {
  for (Operation& op : rank.history) {
    const bool on_it = (queue != 0 && op.queue == queue) || (group != kUnknownGroup && op.group == group);
    if (!on_it || op.aborted || op.outcome != Outcome::unknown || op.device == DeviceState::finished)
      continue;
    op.aborted = true;
    op.ended = time;
  }
}

}  // namespace

void DeviceDecoder::watch(const ring::Event& event, Rank& rank) {
  const auto lane = static_cast<Lane>(event.value);
  const auto batch = static_cast<std::uint32_t>(event.values[0]);
  for (Operation& op : rank.history | std::views::reverse) {
    if (op.queue != event.offset || op.batch > batch) continue;
    if (op.batch < batch || op.aborted) break;
    if (lane == Lane::kernel_progress || lane == Lane::marker_progress) {
      watched_[op.id] = {{lane, op.queue}, batch};
    } else {
      watched_.erase(op.id);
      op.device = DeviceState::unknown;
    }
  }
}

void DeviceDecoder::apply_record(const ring::Event& event, Time time, const Catalog& catalog, Rank& rank) {
  if (event.type == ring::RecordType::abort) {
    abort_queue(event.offset, catalog.group(static_cast<std::uint32_t>(event.subject)), time, rank);
  } else if (event.type == ring::RecordType::watch) {
    if (event.offset != 0) watch(event, rank);
  } else if (Operation* op = find(rank, event.subject); op != nullptr && !op->aborted) {
    // One call of PyTorch's may make several batches. It is over when the last one is.
    watched_.erase(op->id);
    op->queue = event.offset;
    op->batch = static_cast<std::uint32_t>(event.values[0]);
    op->device = DeviceState::unknown;
  }
}

bool DeviceDecoder::apply_gauges(const std::vector<ring::Count>& counts, const Catalog& catalog, Rank& rank) {
  bool moved = false;
  std::map<std::int32_t, std::string> kernels;
  rank.device.cuda_calls.clear();
  for (const auto& [channel, value] : counts) {
    if (channel.lane == Lane::captured) rank.device.captured.insert(catalog.group(channel.group));
    if (channel.lane == Lane::cuda_call) rank.device.cuda_calls.push_back(catalog.name(value));
    if (channel.lane == Lane::last_kernel) kernels[channel.peer] = catalog.name(value);
    if (channel.lane != Lane::kernel_progress && channel.lane != Lane::marker_progress) continue;
    progress_[{channel.lane, channel.peer}] = value;
  }
  rank.device.last_kernels.clear();
  std::ranges::move(kernels | std::views::values, std::back_inserter(rank.device.last_kernels));

  std::erase_if(watched_, [&](const auto& entry) {
    const auto& [id, watched] = entry;
    Operation* op = find(rank, id);
    if (op == nullptr || op->aborted) return true;
    const std::uint64_t reading = progress_[watched.gauge];
    const DeviceState before = std::exchange(op->device, state_of(watched.batch, reading));
    moved = moved || (before != DeviceState::unknown && op->device > before);
    // A batch may look finished between two of its kernels.
    return reading > progress::finished(watched.batch);
  });
  return moved;
}

}  // namespace doctor
