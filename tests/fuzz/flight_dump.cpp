// Flight Recorder dumps, as pickles or JSON. The input is one for each rank, with "RANK" between them.
#include "analyzer/read/flight/flight_job.hpp"
#include "tests/fuzz/report.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace doctor;
  std::string_view rest(reinterpret_cast<const char*>(data), size);
  FlightReader reader;
  std::map<int, FlightDump> dumps;
  for (int rank = 0; !rest.empty() && rank < 8; ++rank) {
    const std::string_view bytes = rest.substr(0, rest.find("RANK"));
    rest.remove_prefix(std::min(rest.size(), bytes.size() + 4));
    try {
      dumps[rank] = reader.read(bytes);
    } catch (const std::runtime_error&) {
      continue;
    }
  }
  if (dumps.empty()) return 0;
  UntracedJob job;
  add_flight_dumps(std::move(dumps), job);
  // A report has a row for each rank, which is slow and finds nothing new.
  if (job.size <= 256) fuzz::report_on(std::move(job).finish());
  return 0;
}
