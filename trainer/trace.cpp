#include "trainer/trace.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <map>

#include "tracer/interface.hpp"
#include "tracer/ring/format.hpp"

namespace doctor::train::trace {
namespace {

using Fields = std::map<std::string_view, std::string>;

Scope::Place current{.phase = "setup"};
std::atomic<std::uint64_t>* module_gauge = nullptr;

std::uint32_t add_entry(EntryKind kind, const Fields& fields, std::uint64_t key = 0) {
  std::string text;
  for (const auto& [name, value] : fields) text += fmt::format("{}={}{}", name, value, '\0');
  return nccl_doctor_add_entry(kind, text.data(), text.size(), key != 0, key);
}

std::uint32_t label_of(const Scope::Place& place) {
  if (!nccl_doctor_is_open()) return 0;
  const std::uint64_t key =
      ring::mix(reinterpret_cast<std::uintptr_t>(place.phase), std::hash<std::string_view>()(place.module));
  if (const std::uint32_t known = nccl_doctor_lookup(key); known != 0) return known;
  return add_entry(EntryKind::label, {{"phase", place.phase}, {"module", std::string(place.module)}}, key);
}

std::uint32_t call_site() {
  const Site site = current.site;
  const std::uint64_t key = ring::mix(reinterpret_cast<std::uintptr_t>(site.file), site.line);
  if (const std::uint32_t known = nccl_doctor_lookup(key); known != 0 || site.line == 0) return known;
  const std::uint32_t frame =
      add_entry(EntryKind::frame,
                {{"file", site.file}, {"line", std::to_string(site.line)}, {"function", site.function}});
  return add_entry(EntryKind::stack, {{"frames", std::to_string(frame)}}, key);
}

void show_module(std::uint32_t label) {
  if (module_gauge != nullptr) module_gauge->store(label, std::memory_order_relaxed);
}

void show_phase(std::uint32_t label) {
  nccl_doctor_set_label(label);
  show_module(label);
}

std::string as_run(Members members) {
  return fmt::format("{}:{}:{}", members.first, members.count, members.stride);
}

}  // namespace

bool join(const Placement& placement) {
  if (!nccl_doctor_open()) return false;
  module_gauge = nccl_doctor_gauge(Lane::module, 0, 0);
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  add_entry(EntryKind::identity, {{"rank", std::to_string(placement.rank)},
                                  {"size", std::to_string(placement.size)},
                                  {"launch", placement.job},
                                  {"rendezvous", placement.job},
                                  {"attempt", std::to_string(placement.attempt)},
                                  {"will_restart", placement.will_restart ? "1" : "0"},
                                  {"one_host", placement.one_host() ? "1" : "0"},
                                  {"host", host.data()},
                                  {"tracer", "native"}});
  return true;
}

void locate(Call& call) {
  call.stack = call_site();
  call.label = static_cast<std::uint16_t>(current.label);
}

Scope Scope::phase(const char* name, Site site) {
  return Scope({name, "", site}, show_phase);
}

Scope Scope::module(std::string_view name, Site site) {
  return Scope({current.phase, name, site}, show_module);
}

Scope Scope::collective(std::string_view subject, Site site) {
  return Scope({current.phase, subject, site}, [](std::uint32_t /*label*/) {});
}

Scope::Scope(const Place& place, SetLabel set_label) : outer_(current), set_label_(set_label) {
  current = place;
  current.label = label_of(place);
  set_label_(current.label);
}

// An exception leaves the line as it was, for die().
Scope::~Scope() {
  if (std::uncaught_exceptions() > 0) outer_.site = current.site;
  current = outer_;
  set_label_(current.label);
}

std::uint32_t note_group(const std::string& name, Members members) {
  return add_entry(EntryKind::group, {{"name", name},
                                      {"description", name},
                                      {"members", as_run(members)},
                                      {"stack", std::to_string(call_site())}});
}

NewGroup::NewGroup(const std::string& name, Members members) : entry_(note_group(name, members)) {
  const Call call{.group = entry_, .stack = call_site(), .kind = OpKind::create_group};
  ticket_ = nccl_doctor_issue(&call);
  nccl_doctor_begin_wait(ticket_, false);
}

void NewGroup::created(const void* process_group, Backend backend) const {
  nccl_doctor_end_wait(ticket_, Outcome::completed);
  nccl_doctor_bind_group(reinterpret_cast<std::uintptr_t>(process_group), backend == Backend::nccl, entry_,
                         backend);
}

void NewGroup::failed() const {
  nccl_doctor_end_wait(ticket_, Outcome::failed);
}

void step() {
  nccl_doctor_count_step();
}

void data_ran_out() {
  nccl_doctor_mark_phase(current.label, label_flag::kDataRanOut, 0, 0);
}

std::uint32_t note_parameter(const std::string& name, std::int64_t elements, std::optional<Members> replicas,
                             bool orphan) {
  return add_entry(EntryKind::parameter, {{"name", name},
                                          {"elements", std::to_string(elements)},
                                          {"orphan", orphan ? "1" : "0"},
                                          {"declared_by", replicas ? "ddp" : "local"},
                                          {"replicas", replicas ? as_run(*replicas) : ""},
                                          {"stack", std::to_string(call_site())}});
}

void remark(const std::string& topic) {
  add_entry(EntryKind::remark, {{"topic", topic}, {"stack", std::to_string(call_site())}});
}

void note(const std::string& topic, const std::string& name, const std::string& value) {
  add_entry(EntryKind::remark, {{"topic", topic}, {"text", name + '=' + value}});
}

void die(const std::string& message) {
  add_entry(EntryKind::exception, {{"time", std::to_string(ring::now())},
                                   {"type", "an error"},
                                   {"message", message.substr(0, 2000)},
                                   {"stack", std::to_string(call_site())}});
  nccl_doctor_record_exit(1);
  _exit(1);
}

}  // namespace doctor::train::trace
