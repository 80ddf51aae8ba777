#include "analyzer/activity.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/frames.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

using Judgement = std::pair<Doing, std::string>;

constexpr int kBusyPercent = 30;  // two threads that share the GIL get half each
// A thread that wants the GIL wakes every 5 ms to ask again.
constexpr int kGilWakesPerSecond = 25;
// More than a loop that logs, or that polls a small file, gets through.
constexpr std::uint64_t kWritingBytes = 1024;
constexpr double kWritingPerSecond = 256;
constexpr double kReadingPerSecond = 1 << 20;

bool is_busy(const InspectedThread& thread) {
  return thread.state == ThreadState::running ||
         (thread.state == ThreadState::lock && thread.busy_percent >= kBusyPercent);
}

bool wants_gil(const InspectedThread& thread) {
  return thread.state == ThreadState::lock && thread.wakes_per_second >= kGilWakesPerSecond;
}

bool calls(const InspectedThread& thread, std::string_view part) {
  return std::ranges::any_of(
      thread.native, [&](const Frame& frame) { return frame.function.find(part) != std::string::npos; });
}

// A thread that is blocked looks the same with the GIL as without, so it is named only if no other can be.
bool holds_gil(const InspectedProcess& process, const InspectedThread& thread, const std::string& torch) {
  if (!process.gil_held) return false;
  const auto is_candidate = [&](const InspectedThread& other) {
    return !wants_gil(other) &&
           (&other == process.threads.data() ||
            std::ranges::any_of(other.python, [&](const Frame& frame) { return is_users(frame, torch); }));
  };
  const auto runs_python = [](const InspectedThread& other) {
    return is_busy(other) && !other.python.empty();
  };
  if (std::ranges::count_if(process.threads, runs_python) == 1) return runs_python(thread);
  return is_candidate(thread) && std::ranges::count_if(process.threads, is_candidate) == 1;
}

std::string in_bytes(std::uint64_t bytes) {
  return bytes < 1'000'000 ? fmt::format("{} kB", bytes / 1000) : fmt::format("{} MB", bytes / 1'000'000);
}

std::optional<std::string> progress_of(const Activity& activity, Duration span) {
  const InspectedThread& thread = *activity.thread;
  const double seconds = std::chrono::duration<double>(span).count();
  if (thread.written >= kWritingBytes && static_cast<double>(thread.written) >= kWritingPerSecond * seconds)
    return fmt::format("{} written in {}", in_bytes(thread.written), in_seconds(span));
  if (thread.read > 0 && static_cast<double>(thread.read) >= kReadingPerSecond * seconds)
    return fmt::format("{} read in {}", in_bytes(thread.read), in_seconds(span));
  // The user's own loop moves too, so only movement through these is taken for work.
  const auto moving = std::span(thread.python).first(thread.python.size() - thread.lasting);
  if (!thread.moved || !is_busy(thread)) return std::nullopt;
  if (passes_through(moving, "torch/nn/modules/module.py")) return "running a model";
  if (passes_through(moving, "importlib._bootstrap>")) return "importing";
  return std::nullopt;
}

// `callees` are the library frames below the user's line.
std::optional<Judgement> wait_in(std::span<const Frame> callees) {
  using enum Doing;
  if (passes_through(callees, "torch/utils/data/dataloader.py", "_try_get_data") ||
      passes_through(callees, "torch/utils/data/dataloader.py", "_get_data"))
    return Judgement{waiting_for_loader, "waiting for its DataLoader"};
  if (passes_through(callees, "multiprocessing/process.py", "join") ||
      passes_through(callees, "multiprocessing/pool.py", "wait") || passes_through(callees, "/subprocess.py"))
    return Judgement{waiting_for_child, "waiting for a child process"};
  if (passes_through(callees, "multiprocessing/queues.py", "get"))
    return Judgement{waiting_for_child, "waiting on a queue"};
  if (passes_through(callees, "/threading.py", "join") ||
      passes_through(callees, "/threading.py", "_shutdown"))
    return Judgement{waiting_for_thread, "waiting for a thread to end"};
  if (passes_through(callees, "concurrent/futures/_base.py"))
    return Judgement{waiting_for_thread, "waiting for a future"};
  if (passes_through(callees, "/queue.py", "get")) return Judgement{waiting_for_thread, "waiting on a queue"};
  if (passes_through(callees, "/threading.py", "wait"))
    return Judgement{blocked_on_lock, "blocked on an event or a condition"};
  return std::nullopt;
}

Judgement by_kernel(const InspectedThread& thread) {
  using enum Doing;
  const std::string file =
      thread.file.starts_with('/') || thread.file.empty() ? thread.file : "a " + thread.file;
  const std::string on_file = file.empty() ? "" : fmt::format(" ({})", file);
  if (is_busy(thread)) return {spinning, "spinning"};
  switch (thread.state) {
    case ThreadState::sleeping:
      return {sleeping, "sleeping"};
    case ThreadState::lock:
      return {blocked_on_lock, "blocked on a lock" + on_file};
    case ThreadState::io:
      return {blocked_on_io, "blocked on I/O" + on_file};
    case ThreadState::uninterruptible:
      return {blocked_on_io, "blocked in the kernel, on storage or a driver" + on_file};
    case ThreadState::child:
      return {waiting_for_child, "waiting for a child process"};
    default:
      return {unknown, "blocked"};
  }
}

Judgement judge(const Activity& activity, std::span<const Frame> callees, const Rank& rank) {
  using enum Doing;
  const InspectedThread& thread = *activity.thread;
  if (thread.state == ThreadState::stopped) return {stopped, "stopped by a signal or a debugger"};
  if (activity.process->gil_held && wants_gil(thread) &&
      !holds_gil(*activity.process, thread, rank.identity.torch_folder))
    return {waiting_for_gil, "waiting for the GIL"};
  if (const auto progress = progress_of(activity, rank.inspection->span))
    return {making_progress, fmt::format("making progress ({})", *progress)};
  Judgement plain = by_kernel(thread);
  if (holds_gil(*activity.process, thread, rank.identity.torch_folder))
    return {holding_gil, fmt::format("holding the GIL and {}", plain.second)};
  if (plain.first == spinning) return plain;
  if (calls(thread, "c10d::TCPStore::") || calls(thread, "c10d::FileStore::"))
    return {waiting_on_store, "waiting on the store"};
  if (!activity.location && passes_through(callees, "multiprocessing/synchronize.py", "wait") &&
      passes_through(callees, "elastic/multiprocessing/api.py", "_wrap"))
    return {has_returned, "done with the function that was launched"};
  return wait_in(callees).value_or(plain);
}

std::string role_of(const Activity& activity, bool in_rank) {
  const std::string& name = activity.thread->name;
  if (!activity.is_main()) {
    return fmt::format("thread {}{}", name.empty() ? std::to_string(activity.thread->id) : name,
                       in_rank ? "" : " of a child process");
  }
  if (in_rank) return "main thread";
  return activity.loads_data ? "DataLoader worker" : fmt::format("child process {}", name);
}

Activity activity_of(const Rank& rank, const InspectedProcess& process, const InspectedThread& thread) {
  const auto users = [&](const Frame& frame) { return is_users(frame, rank.identity.torch_folder); };
  const auto begun_at = std::ranges::find_if(thread.python, [](const Frame& frame) {
    return frame.file.ends_with("multiprocessing/process.py") && frame.function == "_bootstrap";
  });
  Activity activity{.process = &process, .thread = &thread, .python = {thread.python.begin(), begun_at}};
  const std::span<const Frame> python = activity.python;
  const auto lasting = python.subspan(std::min(python.size(), thread.python.size() - thread.lasting));
  if (const auto own = std::ranges::find_if(lasting, users); own != lasting.end()) activity.location = *own;

  const bool in_rank = &process == rank.inspection->processes.data();
  activity.loads_data =
      !in_rank && activity.is_main() &&
      (thread.name == "pt_data_worker" || passes_through(python, "/worker.py", "_worker_loop"));
  activity.role = role_of(activity, in_rank);
  std::tie(activity.doing, activity.state) =
      judge(activity, {python.begin(), std::ranges::find_if(python, users)}, rank);

  const bool at_work = std::ranges::any_of(python, users) || passes_through(python, "data/_utils/fetch.py") ||
                       is_busy(thread) || thread.state == ThreadState::uninterruptible ||
                       activity.doing == Doing::holding_gil;
  // multiprocessing's resource tracker reads a pipe for as long as the rank lives.
  const bool is_service =
      !activity.loads_data && (thread.file == "pipe" || thread.name.starts_with("torch_shm"));
  const bool opaque = activity.is_main() && (in_rank || (python.empty() && !is_service));
  activity.idle = !at_work && !opaque;
  return activity;
}

}  // namespace

bool is_interpreters(const Frame& frame) {
  const std::string name = frame.file.substr(frame.file.rfind('/') + 1);
  return name == "python" || name.starts_with("python3") || name.starts_with("libpython3") ||
         frame.file.find("/lib-dynload/") != std::string::npos;
}

bool passes_through(std::span<const Frame> frames, std::string_view file, std::string_view function) {
  return std::ranges::any_of(frames, [&](const Frame& frame) {
    return frame.file.ends_with(file) && (function.empty() || frame.function == function);
  });
}

std::vector<Activity> activities_of(const Rank* rank) {
  std::vector<Activity> activities;
  const Inspection* inspection = fresh_inspection(rank);
  if (inspection == nullptr) return activities;
  for (const InspectedProcess& process : inspection->processes) {
    for (const InspectedThread& thread : process.threads)
      activities.push_back(activity_of(*rank, process, thread));
  }
  return activities;
}

}  // namespace doctor
