#include "analyzer/read/inspection_json.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace doctor {
namespace {

using nlohmann::json;

constexpr int kMaxDepth = 8;

json frames_to_json(const std::vector<Frame>& frames) {
  json list = json::array();
  for (const Frame& frame : frames) list.push_back(json::array({frame.file, frame.line, frame.function}));
  return list;
}

std::vector<Frame> frames_from_json(const json& list) {
  std::vector<Frame> frames;
  for (const json& frame : list) frames.push_back({frame.at(0), frame.at(1), frame.at(2)});
  return frames;
}

json thread_to_json(const InspectedThread& thread) {
  return {{"id", thread.id},
          {"name", thread.name},
          {"state", thread.state},
          {"file", thread.file},
          {"busy_percent", thread.busy_percent},
          {"wakes_per_second", thread.wakes_per_second},
          {"total_read", thread.total_read},
          {"total_written", thread.total_written},
          {"read", thread.read},
          {"written", thread.written},
          {"python", frames_to_json(thread.python)},
          {"lasting", thread.lasting},
          {"moved", thread.moved},
          {"native", frames_to_json(thread.native)}};
}

InspectedThread thread_from_json(const json& saved) {
  InspectedThread thread{.id = saved.at("id"),
                         .name = saved.at("name"),
                         .state = saved.at("state"),
                         .file = saved.at("file"),
                         .busy_percent = saved.at("busy_percent"),
                         .wakes_per_second = saved.at("wakes_per_second"),
                         .total_read = saved.at("total_read"),
                         .total_written = saved.at("total_written"),
                         .read = saved.at("read"),
                         .written = saved.at("written"),
                         .python = frames_from_json(saved.at("python")),
                         .lasting = saved.at("lasting"),
                         .moved = saved.at("moved"),
                         .native = frames_from_json(saved.at("native"))};
  thread.lasting = std::min(thread.lasting, thread.python.size());
  return thread;
}

std::string text_of(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace

std::string encode_inspection(const Inspection& inspection) {
  constexpr std::size_t kWrapping = 128;  // more than the fields round a list take
  std::size_t size = kWrapping;
  json processes = json::array();
  for (const InspectedProcess& process : inspection.processes) {
    json threads = json::array();
    for (const InspectedThread& thread : process.threads) {
      json saved = thread_to_json(thread);
      size += text_of(saved).size() + kWrapping;
      if (size <= kMaxInspectionBytes) threads.push_back(std::move(saved));
    }
    if (threads.empty()) break;
    processes.push_back({{"pid", process.pid}, {"gil_held", process.gil_held}, {"threads", threads}});
  }
  return text_of({{"taken_ns", inspection.taken.count()},
                  {"span_ns", inspection.span.count()},
                  {"ptrace_denied", inspection.ptrace_denied},
                  {"processes", processes}});
}

std::shared_ptr<const Inspection> decode_inspection(std::string_view text) {
  if (text.size() > kMaxInspectionBytes) return nullptr;
  try {
    const json saved = json::parse(text, [](int depth, json::parse_event_t, json&) {
      if (depth > kMaxDepth) throw std::runtime_error("it is nested too deeply");
      return true;
    });
    Inspection inspection{.taken = Time(saved.at("taken_ns").get<std::int64_t>()),
                          .span = Duration(saved.at("span_ns").get<std::int64_t>()),
                          .ptrace_denied = saved.at("ptrace_denied")};
    for (const json& entry : saved.at("processes")) {
      InspectedProcess process{.pid = entry.at("pid"), .gil_held = entry.at("gil_held")};
      for (const json& thread : entry.at("threads")) process.threads.push_back(thread_from_json(thread));
      if (process.threads.empty()) return nullptr;
      inspection.processes.push_back(std::move(process));
    }
    return inspection.processes.empty() ? nullptr : std::make_shared<Inspection>(std::move(inspection));
  } catch (const std::exception&) {
    return nullptr;
  }
}

}  // namespace doctor
