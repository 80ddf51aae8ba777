#include "tracer/breakpoint.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <charconv>
#include <climits>
#include <cstdio>
#include <cstdlib>

namespace doctor::tracer {
namespace {

struct Breakpoint {
  std::int64_t rank;
  std::int64_t step;
  std::int64_t kind;
  std::int64_t count;
  std::int64_t occurrence;
  std::int64_t position;
};

Breakpoint breakpoint;
std::atomic<bool> armed{false};
std::atomic<std::int64_t> occurrences{0};

void hold() {
  const char* rings = std::getenv("NCCL_DOCTOR_RINGS");
  std::array<char, PATH_MAX> path{};
  std::snprintf(path.data(), path.size(), "%s/held-%ld", rings != nullptr ? rings : "", breakpoint.rank);
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);  // or Yama would keep a debugger out
  close(open(path.data(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  while (access(path.data(), F_OK) == 0) usleep(20'000);
}

}  // namespace

void arm_breakpoint(std::string_view identity) {
  constexpr std::string_view kField = "rank=";
  const char* list = std::getenv("NCCL_DOCTOR_BREAK");
  const std::size_t field = identity.find(kField);
  if (list == nullptr || field == std::string_view::npos) return;
  std::int64_t rank = -1;
  std::from_chars(identity.data() + field + kField.size(), identity.data() + identity.size(), rank);
  for (char* rest = nullptr;; list = rest) {
    std::array<std::int64_t, 6> numbers{};
    for (std::int64_t& number : numbers) {
      number = std::strtoll(list, &rest, 10);
      if (rest == list) return;
      list = rest;
    }
    if (numbers[0] != rank) continue;
    breakpoint = std::bit_cast<Breakpoint>(numbers);
    armed.store(true, std::memory_order_release);
    return;
  }
}

void hold_at_breakpoint(ring::Writer& writer, const Call& call) {
  if (!armed.load(std::memory_order_acquire)) return;
  const bool alike = breakpoint.step == static_cast<std::int64_t>(writer.steps()) &&
                     breakpoint.kind == static_cast<std::int64_t>(call.kind) &&
                     breakpoint.count == static_cast<std::int64_t>(call.count);
  if (!alike) return;
  const bool reached = breakpoint.occurrence >= 0
                           ? occurrences.fetch_add(1) == breakpoint.occurrence
                           : writer.next_position(call) == static_cast<std::uint64_t>(breakpoint.position);
  if (reached && armed.exchange(false)) hold();
}

}  // namespace doctor::tracer
