#include "tracer/ring/proc_stat.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

namespace doctor::ring {

std::optional<ProcStat> read_proc_stat(pid_t pid) {
  const int file = open(("/proc/" + std::to_string(pid) + "/stat").c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return std::nullopt;
  std::array<char, 2048> text{};
  const ssize_t size = read(file, text.data(), text.size() - 1);
  close(file);

  // Field 2 is the command's name, which may itself hold spaces and brackets.
  std::vector<const char*> fields(3, "");
  const char* space = size > 0 ? std::strrchr(text.data(), ')') : nullptr;
  while (space != nullptr && (space = std::strchr(space, ' ')) != nullptr) fields.push_back(++space);
  if (fields.size() <= 52) return std::nullopt;
  const auto number = [&](std::size_t field) { return std::strtoull(fields[field], nullptr, 10); };
  return ProcStat{.state = *fields[3],
                  .parent = static_cast<pid_t>(number(4)),
                  .threads = static_cast<int>(number(20)),
                  .start_ticks = number(22),
                  .wait_status = static_cast<int>(number(52))};
}

std::uint64_t pid_namespace() {
  struct stat link{};
  return stat("/proc/self/ns/pid", &link) == 0 ? link.st_ino : 0;
}

}  // namespace doctor::ring
