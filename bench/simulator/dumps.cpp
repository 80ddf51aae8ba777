#include <atomic>

#include "analyzer/read/dump.hpp"
#include "analyzer/threads.hpp"
#include "bench/simulator/modes.hpp"
#include "monitor/dump_folder.hpp"

namespace doctor::simulator {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

void write_dumps(const Plan& plan, const fs::path& out) {
  for (int host = 0; host < plan.hosts(); ++host) {
    const fs::path folder = folder_of(out, host);
    fs::create_directories(folder);
    RunFile run = run_file_of(host, "1");
    run.facts.aborted = true;
    replace_file(folder / kRunFileName, encode_run_file(run));
    for (int local = 0; local < kRanksOnHost; ++local) {
      const SimulatedRank rank = simulate(plan, host * kRanksOnHost + local);
      Probe last = rank.probe_after(plan.absent ? run.facts.stall_timeout : 3s);
      last.last = 1;
      replace_file(folder / rank.file_name(), encode_trace_start(rank.process) +
                                                  encode_look(rank.healthy, rank.probe_after(0s)) +
                                                  encode_look(rank.rest, last));
    }
  }
}

std::uint64_t read_dumps(const fs::path& out) {
  std::vector<fs::path> traces;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(out)) {
    if (entry.path().extension() == kTraceExtension) traces.push_back(entry);
  }
  std::atomic<std::uint64_t> records{0};
  for_each_index(traces.size(), traces.size(), [&](std::size_t i) {
    read_trace(traces[i],
               [&](const ring::Process&, const Look& look) { records += look.reading.records.size(); });
  });
  return records;
}

}  // namespace doctor::simulator
