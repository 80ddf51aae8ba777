#include "monitor/inspect/python_stacks.hpp"

#include <sys/syscall.h>

#include <boost/locale/encoding_utf.hpp>
#include <sstream>

#include "monitor/inspect/task.hpp"
#include "monitor/proc_file.hpp"
#include "tracer/stacks/protocol.hpp"

namespace doctor {
namespace {

namespace fs = std::filesystem;

fs::path answer_path(pid_t pid, const fs::path& rings, const char* extension) {
  return rings / (std::to_string(pid) + extension);
}

int number_in(const std::string& text) {
  return static_cast<int>(std::strtol(text.c_str(), nullptr, 10));
}

std::vector<InspectedThread> parse_samples(const std::string& text) {
  std::vector<InspectedThread> threads;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream stream(line);
    std::array<std::string, 5> fields;
    for (std::string& field : fields) std::getline(stream, field, '\t');
    if (fields[0] == "thread") {
      threads.push_back({.id = number_in(fields[1]),
                         .name = fields[4],
                         .lasting = static_cast<std::size_t>(number_in(fields[2])),
                         .moved = fields[3] == "1"});
    } else if (!threads.empty()) {
      threads.back().python.push_back({fields[3], number_in(fields[1]), fields[2]});
    }
  }
  return threads;
}

// faulthandler writes what is not ASCII as \xe9, \u4e2d or \U0001f600.
std::string unescape(const std::string& text) {
  std::u32string points;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::size_t form =
        text[at] == '\\' ? std::string_view("xuU").find(text[at + 1]) : std::string::npos;
    if (form == std::string::npos) {
      points += static_cast<char32_t>(text[at]);
      continue;
    }
    const std::size_t digits = std::size_t{2} << form;
    points += static_cast<char32_t>(std::strtoul(text.substr(at + 2, digits).c_str(), nullptr, 16));
    at += digits + 1;
  }
  return boost::locale::conv::utf_to_utf<char>(points);
}

// faulthandler's text, then a line with the id of each thread in it.
std::vector<InspectedThread> parse_frozen(const std::string& text) {
  constexpr std::string_view kFile = "  File \"";
  constexpr std::string_view kLine = "\", line ";
  constexpr std::string_view kIn = " in ";
  std::vector<InspectedThread> threads;
  std::size_t identified = 0;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t file_end = line.rfind(kLine);
    const std::size_t line_end = line.find(kIn, file_end);
    if (line.starts_with("Thread 0x") || line.starts_with("Current thread 0x")) {
      threads.emplace_back();
    } else if (line.starts_with("id ") && identified < threads.size()) {
      threads[identified++].id = number_in(line.substr(3));
    } else if (line.starts_with(kFile) && line_end != std::string::npos && !threads.empty()) {
      threads.back().python.push_back({unescape(line.substr(kFile.size(), file_end - kFile.size())),
                                       number_in(line.substr(file_end + kLine.size())),
                                       unescape(line.substr(line_end + kIn.size()))});
      ++threads.back().lasting;
    }
  }
  return threads;
}

}  // namespace

bool request_python_stacks(pid_t pid, const fs::path& rings) {
  unlink(answer_path(pid, rings, ".stacks").c_str());
  bool asked = false;
  for (const pid_t thread : threads_of(pid)) {
    if (thread != pid && name_in(proc_path(pid, thread)) == stacks::kResponder)
      asked = syscall(SYS_tgkill, pid, thread, stacks::kRequest) == 0 || asked;
  }
  return asked;
}

std::optional<InspectedProcess> take_python_stacks(pid_t pid, const fs::path& rings) {
  const fs::path samples = answer_path(pid, rings, ".stacks");
  if (const std::string text = read_text(samples); !text.empty()) {
    unlink(samples.c_str());
    return InspectedProcess{.pid = pid, .threads = parse_samples(text)};
  }
  // It stays, and stays true, until the responder gets the GIL and removes it.
  const fs::path frozen = answer_path(pid, rings, ".frozen");
  if (access(frozen.c_str(), F_OK) != 0) return std::nullopt;
  return InspectedProcess{.pid = pid, .gil_held = true, .threads = parse_frozen(read_text(frozen))};
}

}  // namespace doctor
