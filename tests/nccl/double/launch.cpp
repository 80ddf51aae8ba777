// The double's kernels, and the proxy thread that reports them.
#include <algorithm>
#include <bit>
#include <utility>

#include "tests/nccl/double/communicator.hpp"
#include "tests/nccl/double/profiler.hpp"

namespace {

bool everyone_agrees(const DoubleComm& comm, std::uint64_t position) {
  const Meeting& meeting = *comm.meeting;
  for (int other = 0; other < comm.size; ++other) {
    if (meeting.reached[other] <= position ||
        meeting.terms[other][position % 256] != meeting.terms[comm.rank][position % 256])
      return false;
  }
  return position < static_cast<std::uint64_t>(setting("DOUBLE_LINK_FAILS_AT", 1 << 30));
}

// A group's messages are all posted before any is awaited. An abort ends the kernel as if it had finished.
void run_kernel(const std::vector<Task>& tasks) {
  DoubleComm& comm = *tasks[0].comm;
  Meeting& meeting = *comm.meeting;
  const std::uint64_t number = comm.started += tasks.size();
  std::vector<std::function<bool()>> arrivals;
  for (const Task& task : tasks) {
    if (!task.is_message()) continue;
    auto& own = task.is("Send") ? meeting.sent : meeting.received;
    const Count* theirs = &(task.is("Send") ? meeting.received : meeting.sent)[task.peer][comm.rank];
    arrivals.emplace_back([theirs, due = ++own[comm.rank][task.peer]] { return *theirs >= due; });
  }
  for (const Task& task : tasks) {
    if (task.is_message()) continue;
    const std::uint64_t position = meeting.reached[comm.rank];
    meeting.terms[comm.rank][position % 256] =
        std::hash<std::string_view>{}(task.function) + task.bytes() * 16 + task.peer;
    ++meeting.reached[comm.rank];
    poll_until([&] { return comm.aborted || everyone_agrees(comm, position); });
  }
  for (const auto& arrived : arrivals) poll_until([&] { return comm.aborted || arrived(); });
  comm.completed = number;
}

Descriptor describe(const Task& task, void* plan, std::uint8_t channels) {
  if (task.is_message()) {
    return Descriptor(kP2p, task.api)
        .at(24, task.function)
        .at(40, task.type_name())
        .at(48, task.count)
        .at(56, task.peer)
        .at(60, channels)
        .at(64, plan);
  }
  const bool as_bytes = task.is("AllGather") || task.is("Broadcast");
  return Descriptor(kColl, task.api)
      .at(24, task.comm->sequence[task.function]++)
      .at(32, task.function)
      .at(56, as_bytes ? task.bytes() : task.count)
      .at(64, task.peer)
      .at(72, as_bytes ? "ncclInt8" : task.type_name())
      .at(80, channels)
      .at(104, plan);
}

// The host's count falls behind the device's at a send to self, at a message that is too short for its
// channels, and at a replay after an eager launch.
void report_plan(const std::vector<Task>& tasks, bool replayed) {
  DoubleComm& comm = *tasks[0].comm;
  if (profiler_wants(kKernelCh) && setting("DOUBLE_SHM_IS_FULL", 0) != 0) std::abort();
  const std::scoped_lock held(comm.proxy_lock);
  void* plan = start_event(comm.profiler, {kGroup, nullptr});
  for (const Task& task : tasks) {
    const auto channels = task.is_message() ? setting("DOUBLE_MESSAGE_CHANNELS", 1) : kChannels;
    const bool too_short = task.is_message() && channels > 1 && task.bytes() <= 4096;
    if (!task.is_to_self() && !too_short && !(replayed && comm.last_was_eager)) ++comm.host_count;
    if (task.is("Broadcast") && nccl_version() >= 22902) continue;
    const bool symmetric = task.is("AllReduce") && setting("DOUBLE_SYMMETRIC", 0) != 0;
    void* handle = start_event(comm.profiler, describe(task, plan, symmetric ? 0 : channels));
    stop_event(handle);
    for (std::uint8_t channel = 0; channel < channels && !symmetric && !task.is_to_self(); ++channel)
      comm.watched.push_back({handle, channel, comm.host_count});
  }
  stop_event(plan);
}

}  // namespace

void launch(std::vector<Task> tasks, void* group_api) {
  DoubleComm& comm = *tasks[0].comm;
  cudaStream_t stream = tasks[0].stream;
  std::ranges::stable_sort(tasks, std::greater{},
                           [](const Task& task) { return task.is_message() ? 0 : task.bytes(); });
  // The first collective connects the ranks, and for that they wait on the host.
  if (!tasks[0].is_message() && !std::exchange(comm.connected, true)) {
    ++comm.meeting->connected;
    poll_until(
        [&] { return comm.aborted || comm.meeting->connected >= static_cast<std::uint64_t>(comm.size); });
  }
  const bool captured = is_capturing(stream);
  comm.last_was_eager = !captured;
  if (captured && profiler_wants(kKernelCh)) enqueue(stream, [=] { report_plan(tasks, true); });
  void* handle = start_event(comm.profiler, Descriptor(kKernelLaunch, group_api).at(24, stream));
  comm.kernels += captured ? 0 : 1;
  const auto kernel = [=] {
    run_kernel(tasks);
    tasks[0].comm->kernels -= captured ? 0 : 1;
  };
  enqueue(stream, kernel, "ncclDevKernel_Generic");
  stop_event(handle);
  if (!captured) report_plan(tasks, false);
}

void run_proxy(DoubleComm& comm) {
  const auto has_ended = [&](DoubleComm::Watched& work) {
    if (!work.begun && work.number <= comm.started) {
      work.begun = true;
      work.handle = start_event(comm.profiler, Descriptor(kKernelCh, work.task).at(24, work.channel));
      stop_event(start_event(comm.profiler, {kProxyOp, work.task}));
      // A proxy that works for another process passes on that one's pointers.
      stop_event(start_event(std::bit_cast<void*>(std::uintptr_t{8}), {kProxyOp, nullptr}));
    }
    if (!work.begun || work.number > comm.completed) return false;
    record_state(work.handle, 22);
    stop_event(work.handle);
    return true;
  };
  for (bool last = false; !last; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    last = comm.closing;
    const std::scoped_lock held(comm.proxy_lock);
    std::erase_if(comm.watched, has_ended);
  }
}
