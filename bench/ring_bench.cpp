// What writing to the ring costs, in reads of the clock. The machine's speed drifts, so batches of the
// two alternate and each pair gives a ratio. Every write reads the clock for its own timestamp.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "tracer/ring/writer.hpp"

namespace doctor::ring {
namespace {

constexpr int kBatch = 4096;

struct Memory {
  alignas(Tables) std::array<std::byte, ring_bytes(kDefaultCapacity)> bytes;
};

template <typename Action>
double nanoseconds_each(Action action) {
  const std::uint64_t start = now();
  for (int i = 0; i < kBatch; ++i) action();
  return static_cast<double>(now() - start) / kBatch;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

template <typename Write>
void beside_the_clock(benchmark::State& state, int records, Write write) {
  const auto memory = std::make_unique<Memory>();
  const auto writer = std::make_unique<Writer>(memory->bytes, Process{});
  std::vector<double> costs;
  std::vector<double> ratios;
  while (state.KeepRunning()) {
    const double clock = nanoseconds_each([] { benchmark::DoNotOptimize(now()); });
    costs.push_back(nanoseconds_each([&] { write(*writer); }) / records);
    ratios.push_back(costs.back() / clock);
  }
  state.counters["ns_per_record"] = median(costs);
  state.counters["clock_reads_per_record"] = median(ratios);
  state.counters["ring_MiB"] = static_cast<double>(sizeof(Memory)) / (1 << 20);
}

void one_record(benchmark::State& state) {
  beside_the_clock(state, 1, [](Writer& writer) { writer.append({now()}); });
}
BENCHMARK(one_record);

// With the upkeep of the counters and of the table of open operations.
void records_of_an_all_reduce(benchmark::State& state) {
  beside_the_clock(state, 4, [](Writer& writer) {
    const Ticket ticket = writer.issue({.count = 1, .group = 1, .kind = OpKind::all_reduce}, {now(), 1});
    writer.update_open(ticket, open_flag::kTracked, open_flag::kInCall);
    writer.begin_wait(ticket, false, {now(), 1});
    writer.finish(ticket, Outcome::completed, {now(), 2});
    writer.end_wait(ticket, Outcome::completed, {now(), 1});
  });
}
BENCHMARK(records_of_an_all_reduce);

}  // namespace
}  // namespace doctor::ring
