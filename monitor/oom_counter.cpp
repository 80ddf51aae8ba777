#include "monitor/oom_counter.hpp"

#include <sstream>

#include "monitor/proc_file.hpp"

namespace doctor {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kInterval{3};

// A cgroup without the memory controller is counted in its parent, and a container may see only its own
// cgroup, at the root. So the nearest ancestor that has the file is the one.
fs::path nearest(const fs::path& root, fs::path cgroup, const char* file) {
  for (std::error_code ignored;; cgroup = cgroup.parent_path()) {
    if (fs::exists(root / cgroup / file, ignored)) return root / cgroup / file;
    if (cgroup.empty()) return {};
  }
}

fs::path cgroup_file_of(pid_t pid) {
  fs::path unified;
  std::istringstream lines(read_text(proc_path(pid) / "cgroup"));
  for (std::string line; std::getline(lines, line);) {
    const fs::path cgroup = fs::path(line.substr(line.find(':', line.find(':') + 1) + 1)).relative_path();
    if (line.find(":memory:") != std::string::npos)
      return nearest("/sys/fs/cgroup/memory", cgroup, "memory.oom_control");
    if (line.starts_with("0::")) unified = nearest("/sys/fs/cgroup", cgroup, "memory.events");
  }
  return unified;
}

}  // namespace

OomCounter::OomCounter(pid_t pid) : cgroup_file_(cgroup_file_of(pid)), older_(read()), newer_(older_) {}

OomCounter::Counts OomCounter::read() const {
  return {number_after(read_text(cgroup_file_), "oom_kill "),
          number_after(read_text("/proc/vmstat"), "oom_kill ")};
}

void OomCounter::note(Time now) {
  if (now - noted_ < kInterval) return;
  noted_ = now;
  older_ = std::exchange(newer_, read());
}

bool OomCounter::has_just_risen() const {
  const Counts counts = read();
  if (counts.cgroup && older_.cgroup) return counts.cgroup > older_.cgroup;
  return older_.host && counts.host > older_.host;
}

}  // namespace doctor
