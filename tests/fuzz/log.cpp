// A job's log, with any answers of ncclras in it.
#include "analyzer/read/log/log_file.hpp"
#include "analyzer/read/log/log_job.hpp"
#include "tests/fuzz/report.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace doctor;
  LogFacts facts;
  UntracedJob job;
  try {
    read_log("fuzz.log", bytes_of({reinterpret_cast<const char*>(data), size}), facts);
    add_logs(facts, job);
  } catch (const std::runtime_error&) {
    return 0;
  }
  // A report has a row for each rank, which is slow and finds nothing new.
  if (job.size <= 256) fuzz::report_on(std::move(job).finish());
  return 0;
}
