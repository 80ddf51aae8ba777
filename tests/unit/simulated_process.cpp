#include "tests/unit/simulated_process.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <ranges>
#include <utility>

namespace doctor::test {
namespace {

std::span<std::byte> zeroed(std::size_t size) {
  return {static_cast<std::byte*>(
              mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
          size};
}

}  // namespace

SimulatedProcess::SimulatedProcess(std::int64_t pid, Time started, std::uint32_t capacity)
    : process_{.pid = pid, .attached_at = static_cast<std::uint64_t>(started.count())},
      memory_(zeroed(ring::ring_bytes(capacity))),
      writer_(std::make_unique<ring::Writer>(memory_, process_)),
      reader_(memory_) {}

SimulatedProcess::~SimulatedProcess() {
  munmap(memory_.data(), memory_.size());
}

std::uint32_t SimulatedProcess::add_entry(EntryKind kind, const Fields& fields) {
  std::string text;
  for (const auto& [name, value] : fields) text += fmt::format("{}={}{}", name, value, '\0');
  return writer_->add_entry(kind, text, false);
}

std::uint32_t SimulatedProcess::stack_at(int line) {
  std::uint32_t& stack = stacks_[line];
  if (stack != 0) return stack;
  const auto library =
      add_entry(EntryKind::frame, {{"file", "/env/site-packages/torch/c10d.py"}, {"line", "1"}});
  const auto user = add_entry(
      EntryKind::frame, {{"file", "/job/train.py"}, {"line", std::to_string(line)}, {"function", "main"}});
  return stack = add_entry(EntryKind::stack, {{"frames", fmt::format("{} {}", library, user)}});
}

void SimulatedProcess::end(Time now, int wait_status) {
  probe.state = ProcessState::ended;
  probe.ended = now.count();
  probe.wait_status = wait_status;
}

void SimulatedProcess::begin_look(Time now) {
  if (begun_) return;
  begun_ = {reader_.read(), probe};
  begun_->probe->observed = now.count();
  auto& records = begun_->reading.records;
  records.insert(records.begin(), unread_.begin(), unread_.end());
}

void SimulatedProcess::look(Time now, Rank& into) {
  begin_look(now);
  const Look early = *std::exchange(begun_, std::nullopt);
  Look look{reader_.read(), early.probe, std::exchange(inspection, nullptr)};
  ring::Reading& reading = look.reading;
  unread_ = std::exchange(reading.records, early.reading.records);
  reading.entries.insert(reading.entries.begin(), early.reading.entries.begin(), early.reading.entries.end());

  const auto values = [](const Look& of) {
    return of.reading.counts | std::views::transform(&ring::Count::issued);
  };
  if (looks_.empty() || reading.totals.head != looks_.back().reading.totals.head ||
      !std::ranges::equal(values(look), values(looks_.back())) || !reading.records.empty() ||
      !reading.entries.empty()) {
    unchanged_since_ = now;
  }
  look.probe->unchanged_for = std::max(Time(look.probe->observed) - unchanged_since_, Duration{}).count();
  decoder_.apply(process_, look, into);
  looks_.push_back(std::move(look));
}

std::string SimulatedProcess::trace() const {
  std::string file = encode_trace_start(process_);
  for (const Look& look : looks_) {
    Probe saved = *look.probe;
    saved.last = &look == &looks_.back() ? 1 : 0;
    file += encode_look(look.reading, saved, look.inspection.get());
  }
  return file;
}

}  // namespace doctor::test
