#include "monitor/inspect/task.hpp"

#include <sys/syscall.h>

#include <algorithm>
#include <sstream>

#include "monitor/proc_file.hpp"

namespace doctor {
namespace {

std::string file_of(pid_t pid, std::uint64_t descriptor) {
  std::error_code ignored;
  const std::string link =
      std::filesystem::read_symlink(proc_path(pid) / "fd" / std::to_string(descriptor), ignored);
  if (link.starts_with("pipe:")) return "pipe";
  if (link.starts_with("socket:")) return "socket";
  return link.starts_with('/') ? link : "";
}

TaskState state_in_call(pid_t pid, long call, std::uint64_t argument) {
  using enum ThreadState;
  switch (call) {
    case SYS_futex:
      return {lock, "", true};
    case SYS_flock:
    case SYS_fcntl:
      return {lock, file_of(pid, argument), true};
#ifdef SYS_pause
    case SYS_pause:
#endif
    case SYS_rt_sigsuspend:
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
      return {sleeping, "", true};
#ifdef SYS_select
    case SYS_select:
#endif
    case SYS_pselect6:
      return {argument == 0 ? sleeping : io, "", true};
#ifdef SYS_poll
    case SYS_poll:
#endif
    case SYS_ppoll:
      return {io, "", true};
    case SYS_wait4:
    case SYS_waitid:
      return {child, "", true};
    case SYS_read:
    case SYS_readv: {
      const std::string file = file_of(pid, argument);
      return {io, file, file == "pipe"};
    }
    case SYS_pread64:
    case SYS_write:
    case SYS_writev:
    case SYS_pwrite64:
    case SYS_fsync:
    case SYS_fdatasync:
    case SYS_ioctl:
    case SYS_connect:
    case SYS_accept:
    case SYS_accept4:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_sendto:
    case SYS_sendmsg:
      return {io, file_of(pid, argument)};
#ifdef SYS_epoll_wait
    case SYS_epoll_wait:
#endif
    case SYS_epoll_pwait:
    case SYS_openat:
      return {io};
    default:
      return {};
  }
}

// The kernel function that it sleeps in needs fewer rights than the system call does.
TaskState state_in_function(const std::string& function) {
  const auto has = [&](const char* part) { return function.find(part) != std::string::npos; };
  if (has("futex") || has("locks_")) return {ThreadState::lock};
  if (has("nanosleep") || has("pause")) return {ThreadState::sleeping};
  if (has("pipe")) return {ThreadState::io, "pipe"};
  if (has("sk_wait") || has("unix_stream") || has("wait_woken") || has("poll")) return {ThreadState::io};
  return {function == "do_wait" ? ThreadState::child : ThreadState::unknown};
}

}  // namespace

std::vector<pid_t> threads_of(pid_t pid) {
  std::vector<pid_t> threads{pid};
  std::error_code error;
  for (std::filesystem::directory_iterator entry(proc_path(pid) / "task", error), end; entry != end;
       entry.increment(error)) {
    const auto thread = static_cast<pid_t>(std::strtol(entry->path().filename().c_str(), nullptr, 10));
    if (thread != pid) threads.push_back(thread);
  }
  return threads;
}

TaskState state_of_task(pid_t pid, pid_t thread) {
  const std::filesystem::path folder = proc_path(pid, thread);
  const std::string stat = read_text(folder / "stat");
  const std::size_t name_end = stat.rfind(") ");
  if (name_end == std::string::npos) return {};
  const char letter = stat[name_end + 2];
  const std::string line = letter == 'R' ? "running" : read_text(folder / "syscall");
  if (line.starts_with("running")) return {ThreadState::running, "", true};

  // The call, its arguments if it is in one, the stack pointer and the program counter.
  std::istringstream words(line);
  long call = -1;
  words >> call >> std::hex;
  std::vector<std::uint64_t> values;
  for (std::uint64_t value = 0; words >> value;) values.push_back(value);
  TaskState task = values.size() > 2 ? state_in_call(pid, call, values[0]) : TaskState{};
  if (task.state == ThreadState::unknown) task = state_in_function(read_text(folder / "wchan"));
  if (values.size() >= 2) {
    task.stack_pointer = values[values.size() - 2];
    task.program_counter = values.back();
  }
  if (letter != 'S') task.may_be_stopped = false;
  if (letter == 'D') task.state = ThreadState::uninterruptible;
  if (letter == 'T' || letter == 't') task.state = ThreadState::stopped;
  return task;
}

TaskCounters counters_of_task(pid_t pid, pid_t thread) {
  const std::filesystem::path folder = proc_path(pid, thread);
  std::int64_t ran = 0;
  std::int64_t queued = 0;
  TaskCounters counters;
  std::istringstream(read_text(folder / "schedstat")) >> ran >> queued >> counters.wakes;
  counters.runnable = Duration(ran + queued);
  const std::string io = read_text(folder / "io");
  counters.read = number_after(io, "rchar:").value_or(0);
  counters.written = number_after(io, "wchar:").value_or(0);
  return counters;
}

}  // namespace doctor
