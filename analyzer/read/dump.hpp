// A dump is the folder in which one monitor saved one run: run.json, and a trace for each process.
#pragma once

#include <filesystem>
#include <map>
#include <stdexcept>
#include <vector>

#include "analyzer/read/rank_decoder.hpp"
#include "analyzer/read/run_file.hpp"

namespace doctor {

constexpr const char* kDefaultFolderOfRuns = "dumps";
constexpr const char* kTraceExtension = ".trace";
constexpr const char* kLaunchFileName = "launch.json";
constexpr const char* kReplayFileName = "replay.json";
constexpr const char* kCutShort = "The monitor did not finish, so this is the job as it last saw it.";

// The input holds no evidence that we can use.
struct UnusableInput : std::runtime_error {
  using std::runtime_error::runtime_error;
};

bool is_part_of_dump(const std::filesystem::path& file);

// Where `run` puts its runs when it is started in `folder` without --out.
std::filesystem::path folder_of_runs_in(const std::filesystem::path& folder);

// The dumps at or a little below `paths`, newest first. A file of one stands for the folder that it is in.
std::vector<std::filesystem::path> find_dumps(const std::vector<std::filesystem::path>& paths);

class Dump {
 public:
  // Reads what it can. The rest is noted in the evidence. `dumps` is how many are being read as one job.
  explicit Dump(const std::filesystem::path& folder, std::size_t dumps = 1);

  [[nodiscard]] const RunFile& run() const { return run_; }
  [[nodiscard]] bool finished() const { return run_.facts.over(); }

  // Adds a later look at one of the run's processes.
  void add(const ring::Process& process, const Look& look);
  // `monitored` says that the run's monitor is still at work, so that an unfinished file is no damage.
  Evidence take_evidence(bool monitored);

 private:
  struct Traced {
    RankDecoder decoder;
    Rank rank;
    bool complete = false;
    std::string file;
    std::string problem;
  };

  Traced& traced_of(const ring::Process& process);
  void read_file(const std::filesystem::path& path);
  void date_unwatched_deaths(Evidence& evidence) const;

  std::filesystem::path folder_;
  std::size_t ranks_read_together_ = 0;
  RunFile run_;
  bool has_run_file_ = false;
  std::map<std::pair<std::uint64_t, std::int64_t>, Traced> processes_;
  std::map<std::string, std::vector<std::string>> unreadable_;  // files, by what is wrong with them
  Time last_seen_alive_{};
};

}  // namespace doctor
