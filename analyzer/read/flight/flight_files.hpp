// The files of Flight Recorder dumps: which rank each is, and which belong to one run.
#pragma once

#include <filesystem>

#include "analyzer/read/byte_source.hpp"
#include "analyzer/read/flight/flight_dump.hpp"

namespace doctor {

constexpr std::size_t kDumpHeadBytes = 64 << 10;  // enough to tell one

class FlightFiles {
 public:
  // Takes the regular files that are sound dumps, and returns the rest.
  std::vector<std::filesystem::path> read_in_parallel(const std::vector<std::filesystem::path>& files);
  // `bytes` are those that `source` has given so far. Throws std::runtime_error.
  void read(const std::filesystem::path& path, const ByteSource& source, std::string& bytes);
  // By rank. A note says what was left out.
  std::map<int, FlightDump> newest(std::vector<std::string>& notes) &&;

 private:
  // The dumps in one folder whose names differ only in the rank.
  struct Set {
    std::map<int, FlightDump> dumps;
    std::string first_file;
    Time newest{};
  };
  struct File;

  static File parse(const std::filesystem::path& path, const ByteSource& source, std::string& bytes,
                    FlightReader& reader);
  void add(const std::filesystem::path& path, File file);

  std::map<std::string, Set> sets_;
};

}  // namespace doctor
