#include "monitor/inspect/observation.hpp"

#include <algorithm>
#include <ranges>

#include "analyzer/frames.hpp"
#include "monitor/inspect/python_stacks.hpp"
#include "monitor/proc_file.hpp"
#include "tracer/ring/format.hpp"
#include "tracer/stacks/protocol.hpp"

namespace doctor {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxThreads = 32;
constexpr std::size_t kMaxFrames = 128;
constexpr std::size_t kMaxBusyNativeThreads = 2;

std::uint64_t rise(std::uint64_t from, std::uint64_t to) {
  return to - std::min(from, to);
}

void drop_outer_frames(InspectedThread& thread) {
  const std::size_t excess = rise(kMaxFrames, thread.python.size());
  thread.python.resize(thread.python.size() - excess);
  thread.lasting = rise(excess, thread.lasting);
}

}  // namespace

Observation::Observation(pid_t pid, std::filesystem::path rings)
    : pid_(pid), rings_(std::move(rings)), began_(ring::now()) {
  for (const pid_t thread : threads_of(pid)) {
    if (thread == pid || name_in(proc_path(pid, thread)) != stacks::kResponder)
      tasks_[thread].at_start = counters_of_task(pid, thread);
  }
  asked_ = state_of_task(pid, pid).state != ThreadState::stopped && request_python_stacks(pid, rings_);
}

void Observation::sample() {
  for (auto& [thread, task] : tasks_) {
    TaskState now = state_of_task(pid_, thread);
    ++task.seen[{now.state, std::move(now.file)}];
  }
  if (!asked_ || (python_ && !python_->gil_held)) return;
  if (auto answer = take_python_stacks(pid_, rings_)) python_ = std::move(answer);
}

void Observation::add_state(const Task& task, const Inspection* earlier, InspectedThread& thread) const {
  const auto usual = std::ranges::max_element(task.seen, {}, [](const auto& entry) { return entry.second; });
  if (usual != task.seen.end()) std::tie(thread.state, thread.file) = usual->first;
  // The kernel's name for any other Python thread is only that of the thread that started it.
  if (thread.id == pid_ || thread.python.empty()) thread.name = name_in(proc_path(pid_, thread.id));

  const TaskCounters now = counters_of_task(pid_, thread.id);
  const Duration elapsed = std::max<Duration>(Time(ring::now()) - began_, 1ms);
  thread.busy_percent = static_cast<int>(
      std::clamp<std::int64_t>(100 * (now.runnable - task.at_start.runnable) / elapsed, 0, 100));
  thread.wakes_per_second = static_cast<int>(rise(task.at_start.wakes, now.wakes) * 1000 / (elapsed / 1ms));
  thread.total_read = now.read;
  thread.total_written = now.written;
  thread.read = rise(task.at_start.read, now.read);
  thread.written = rise(task.at_start.written, now.written);
  if (earlier == nullptr) return;
  for (const InspectedProcess& process : earlier->processes) {
    const auto before = std::ranges::find(process.threads, thread.id, &InspectedThread::id);
    if (before == process.threads.end()) continue;
    thread.read = rise(before->total_read, now.read);
    thread.written = rise(before->total_written, now.written);
  }
}

InspectedProcess Observation::result(const Inspection* earlier) const {
  InspectedProcess process = python_.value_or(InspectedProcess{.pid = pid_});
  std::vector<InspectedThread>& threads = process.threads;
  std::erase_if(threads, [&](const InspectedThread& thread) {
    return thread.id != pid_ && std::ranges::all_of(thread.python, is_tracers);
  });
  const auto is_listed = [&](pid_t id) { return std::ranges::count(threads, id, &InspectedThread::id) != 0; };
  if (!is_listed(pid_)) threads.push_back({.id = pid_});
  std::ranges::stable_partition(threads, [&](const InspectedThread& thread) { return thread.id == pid_; });
  for (InspectedThread& thread : threads) {
    drop_outer_frames(thread);
    if (const auto task = tasks_.find(thread.id); task != tasks_.end())
      add_state(task->second, earlier, thread);
  }

  const std::size_t most = threads.size() + kMaxBusyNativeThreads;
  for (const auto& [id, task] : tasks_) {
    if (threads.size() == most || is_listed(id)) continue;
    InspectedThread thread{.id = id};
    add_state(task, earlier, thread);
    if (thread.state == ThreadState::running || thread.state == ThreadState::uninterruptible)
      threads.push_back(std::move(thread));
  }
  if (threads.size() > kMaxThreads) threads.resize(kMaxThreads);
  return process;
}

}  // namespace doctor
