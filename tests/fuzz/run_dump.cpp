// The files that `run` saves: run.json and traces, with "FILE" between them.
//
// A checksum would stop every mutation of a trace at the door. So a trace is given as its sections'
// contents, with "SECTION" between them, and is packed here. One that begins as a real trace is left so.
#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <fstream>

#include "analyzer/read/dump.hpp"
#include "tests/fuzz/report.hpp"

namespace {

namespace fs = std::filesystem;

std::string_view take_until(std::string_view& rest, std::string_view separator) {
  const std::string_view part = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(rest.size(), part.size() + separator.size()));
  return part;
}

std::string trace_of(std::string_view sections) {
  if (sections.starts_with("NCCLDUMP")) return std::string(sections);
  std::string trace("NCCLDUMP\1\0\0\0", 12);
  while (!sections.empty()) {
    const std::string_view content = take_until(sections, "SECTION");
    std::string packed(ZSTD_compressBound(content.size()), '\0');
    const auto size = static_cast<std::uint32_t>(
        ZSTD_compress(packed.data(), packed.size(), content.data(), content.size(), 1));
    trace.append(reinterpret_cast<const char*>(&size), sizeof size).append(packed, 0, size);
  }
  return trace;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace doctor;
  const fs::path folder = fs::temp_directory_path() / ("nccl-doctor-fuzz-" + std::to_string(getpid()));
  fs::create_directory(folder);
  std::string_view rest(reinterpret_cast<const char*>(data), size);
  std::ofstream(folder / kRunFileName) << take_until(rest, "FILE");
  for (int i = 0; !rest.empty() && i < 4; ++i)
    std::ofstream(folder / (std::to_string(i) + kTraceExtension)) << trace_of(take_until(rest, "FILE"));
  Dump dump(folder);
  fs::remove_all(folder);
  try {
    const Evidence evidence = dump.take_evidence(false);
    const auto is_small = [](const Rank& rank) { return rank.identity.size <= 256; };
    if (std::ranges::all_of(evidence.ranks, is_small)) fuzz::report_on(evidence, dump.run().findings);
  } catch (const UnusableInput&) {
    return 0;
  }
  return 0;
}
