#include "tracer/nccl/caller.hpp"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <span>

#include "tracer/entry_text.hpp"
#include "tracer/ring/format.hpp"

namespace doctor::nccl {
namespace {

using tracer::add_entry;
using tracer::field;

thread_local Caller caller;
std::atomic<std::uint64_t> groups{0};

// The monitor turns the address into a line, so that no debug information is read inside the job.
std::uint32_t stack_at(const void* site) {
  if (site == nullptr) return 0;
  const auto address = reinterpret_cast<std::uintptr_t>(site);
  const std::uint64_t key = ring::mix(ring::kMagic, address);
  if (const std::uint32_t known = nccl_doctor_lookup(key)) return known;
  Dl_info place{};
  link_map* library = nullptr;
  if (dladdr1(site, &place, reinterpret_cast<void**>(&library), RTLD_DL_LINKMAP) == 0) return 0;
  std::error_code error;
  const std::string binary =
      std::filesystem::canonical(*library->l_name != '\0' ? library->l_name : "/proc/self/exe", error);
  // A return address is past its call.
  const auto offset = static_cast<std::int64_t>(address - library->l_addr - 1);
  const std::uint32_t frame =
      add_entry(EntryKind::frame, field("binary", binary) + field("address", offset), key + 1);
  return frame != 0 ? add_entry(EntryKind::stack, field("frames", frame), key) : 0;
}

}  // namespace

Caller& Caller::current() {
  return caller;
}

Ticket Caller::issue(Call described) {
  described.stack = stack_at(site);
  const Ticket ticket = nccl_doctor_issue_below_c10d(&described);
  if (held_count_ < held_.size()) {
    held_[held_count_++] = {ticket, described.kind == OpKind::create_group || described.group == 0};
  } else {
    nccl_doctor_close(ticket);
  }
  return ticket;
}

Ticket Caller::record(Call described, Communicator& communicator) {
  if (const Ticket of_c10d = nccl_doctor_call_in_progress().ticket) {
    communicator.of_c10d.store(true, std::memory_order_relaxed);
    return of_c10d;
  }
  if (!communicator.is_ours()) return 0;
  described.group = communicator.group;
  return issue(described);
}

void Caller::hold(const Call& described) {
  issue(described);
}

void Caller::end_group(Outcome outcome) {
  for (const auto& [ticket, ends_on_host] : std::span(held_).first(held_count_)) {
    if (ends_on_host || outcome == Outcome::failed) {
      nccl_doctor_finish(ticket, outcome);
    } else {
      nccl_doctor_close(ticket);
    }
  }
  held_count_ = ticket_count = 0;
  group_ = enqueued = 0;
}

std::uint64_t Caller::group() {
  if (group_ == 0) group_ = ++groups;
  return group_;
}

void note_capture(const Communicator& communicator) {
  const CallInProgress of_c10d = nccl_doctor_call_in_progress();
  const std::uint32_t group = of_c10d.ticket != 0 ? of_c10d.group : communicator.group;
  if (auto* gauge = nccl_doctor_gauge(Lane::captured, group, 0)) gauge->store(1, std::memory_order_release);
}

}  // namespace doctor::nccl
