#include "analyzer/read/user_files.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "analyzer/read/dump.hpp"
#include "analyzer/read/flight/flight_job.hpp"
#include "analyzer/read/log/log_file.hpp"
#include "analyzer/read/log/log_job.hpp"
#include "analyzer/read/log/regex.hpp"

namespace doctor {
namespace {

namespace fs = std::filesystem;

constexpr int kSearchDepth = 5;
constexpr std::size_t kMaxFiles = 300'000;
constexpr std::size_t kHeadBytes = 64 << 10;
constexpr std::size_t kMaxDumpBytes = 256 << 20;

// Programs and their settings quote the messages that we look for, and weights take long to read.
constexpr auto kNotEvidence = std::to_array<std::string_view>(
    {".py",     ".pyc",         ".ipynb", ".sh",    ".sbatch",  ".slurm",       ".yaml", ".yml",
     ".toml",   ".md",          ".rst",   ".html",  ".c",       ".cc",          ".cpp",  ".h",
     ".hpp",    ".cu",          ".o",     ".a",     ".so",      ".pt",          ".pth",  ".ckpt",
     ".distcp", ".safetensors", ".npy",   ".arrow", ".parquet", kTraceExtension});

// torchrun keeps each attempt's output in a folder of its own.
bool is_earlier_attempt(const fs::path& folder) {
  static const Regex kAttempt(R"(^attempt_(\d+)$)");
  const std::string name = folder.filename();
  const auto match = kAttempt.find(name);
  std::error_code error;
  return match &&
         fs::exists(folder.parent_path() / fmt::format("attempt_{}", match->number(1).value_or(0) + 1),
                    error);
}

void search(const fs::path& folder, int depth, const std::vector<fs::path>& left_out,
            std::set<fs::path>& files) {
  std::error_code error;
  if (std::ranges::any_of(left_out,
                          [&](const fs::path& other) { return fs::equivalent(folder, other, error); }))
    return;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const fs::path name = entry.path().filename();
    if (name.string().starts_with('.') || name == kRunFileName || name == "report.json" ||
        name == "site-packages")
      continue;
    if (entry.is_directory(error)) {
      if (depth > 0 && !entry.is_symlink(error) && !is_earlier_attempt(entry.path()))
        search(entry.path(), depth - 1, left_out, files);
    } else if (entry.is_regular_file(error) &&
               std::ranges::count(kNotEvidence, name.extension().string()) == 0) {
      files.insert(entry.path().lexically_normal());
    }
    if (files.size() > kMaxFiles)
      throw UnusableInput(fmt::format("there are more than {} files. Give the job's own folder", kMaxFiles));
  }
}

// Up to `size` bytes in all.
void read_more(const ByteSource& source, std::size_t size, std::string& bytes) {
  constexpr std::size_t kStep = 256 << 10;
  for (std::size_t added = 1; added > 0 && bytes.size() < size;) {
    const std::size_t held = bytes.size();
    bytes.resize(std::min(size, held + kStep));
    added = source(std::span(bytes).subspan(held));
    bytes.resize(held + added);
  }
}

bool is_binary(std::string_view head) {
  const auto controls = std::ranges::count_if(head, [](char c) { return c > 0 && c < '\a'; });
  return controls > 16 && controls > std::ssize(head) / 200;
}

// The dumps in one folder whose names differ only in the rank.
struct DumpSet {
  std::map<int, FlightDump> dumps;
  std::string first_file;
  Time newest{};
};

class UserFiles {
 public:
  void read(const fs::path& path) {
    const std::string name = path == kStandardInput ? "(standard input)" : path.string();
    try {
      const ByteSource source = open_bytes(path);
      bytes_.clear();
      read_more(source, kHeadBytes, bytes_);
      if (looks_like_flight_dump(bytes_)) {
        read_dump(path, source);
      } else if (!is_binary(bytes_)) {
        read_log(name, bytes_of(bytes_, source), facts_);
      }
    } catch (const std::runtime_error& error) {
      unreadable_[error.what()].push_back(name);
    }
  }

  Evidence finish() && {
    UntracedJob job;
    add_flight_dumps(newest_dumps(job.rest.notes), job);
    // A script's own output, in a file apart, may give the job's size and its exit status.
    if (!facts_.files.empty() || !job.ranks.empty()) add_logs(facts_, job);
    for (const auto& [problem, files] : unreadable_) {
      const std::string more = files.size() > 1 ? fmt::format(" and {} more", files.size() - 1) : "";
      job.rest.damage.push_back(fmt::format("Could not read all of {}{}: {}.", files[0], more, problem));
    }
    return std::move(job).finish();
  }

 private:
  void read_dump(const fs::path& path, const ByteSource& source) {
    static const Regex kCalledRank(R"((?i)^(.*rank[_=-]?)(\d+)(.*)$)");
    static const Regex kLastNumber(R"(^(.*\D|)(\d+)(\D*)$)");
    read_more(source, kMaxDumpBytes + 1, bytes_);
    if (bytes_.size() > kMaxDumpBytes) throw std::runtime_error("it is a dump of more than 256 MiB");
    FlightDump dump = reader_.read(bytes_);
    const std::string name = path.filename();
    const auto match = kCalledRank.is_in(name) ? kCalledRank.find(name) : kLastNumber.find(name);
    const auto rank = match ? match->rank(2) : std::nullopt;
    if (!rank) throw std::runtime_error("only its name can give a dump's rank, as in nccl_trace_rank_3");
    for (const auto& [group_name, group] : dump.groups) {
      if (group.members && group.last_id != 0 && std::ranges::count(*group.members, *rank) == 0)
        throw std::runtime_error("the rank in its name is not a member of the groups in it");
    }
    DumpSet& set = sets_[fmt::format("{}/{}#{}", path.parent_path().string(), (*match)[1], (*match)[3])];
    if (set.dumps.empty()) set.first_file = path;
    if (!dump.operations.empty()) set.newest = std::max(set.newest, dump.operations.back().issued);
    set.dumps.try_emplace(*rank, std::move(dump));
  }

  // Each host's dumps may be in a folder of their own. A set that repeats a rank is a copy, or another run's.
  std::map<int, FlightDump> newest_dumps(std::vector<std::string>& notes) {
    std::vector<DumpSet*> sets;
    for (DumpSet& set : sets_ | std::views::values) sets.push_back(&set);
    std::ranges::stable_sort(sets, std::greater{},
                             [](const DumpSet* set) { return std::pair(set->newest, set->dumps.size()); });
    std::map<int, FlightDump> dumps;
    for (DumpSet* set : sets) {
      if (std::ranges::none_of(set->dumps | std::views::keys,
                               [&](int rank) { return dumps.contains(rank); })) {
        dumps.merge(set->dumps);
      } else {
        notes.push_back(
            fmt::format("{} and the dumps named like it were left out, for others that are as new or newer.",
                        set->first_file));
      }
    }
    return dumps;
  }

  std::string bytes_;
  FlightReader reader_;
  std::map<std::string, DumpSet> sets_;
  LogFacts facts_;
  std::map<std::string, std::vector<std::string>> unreadable_;  // files, by what is wrong with them
};

}  // namespace

std::vector<fs::path> find_user_files(const std::vector<fs::path>& paths,
                                      const std::vector<fs::path>& left_out) {
  std::set<fs::path> files;
  for (const fs::path& path : paths) {
    std::error_code error;
    if (fs::is_directory(path, error)) {
      search(path, kSearchDepth, left_out, files);
    } else if (!is_part_of_dump(path)) {
      files.insert(path.lexically_normal());
    }
  }
  return {files.begin(), files.end()};
}

Evidence read_user_files(const std::vector<fs::path>& files) {
  UserFiles reader;
  for (const fs::path& file : files) reader.read(file);
  try {
    return std::move(reader).finish();
  } catch (const std::runtime_error& error) {
    throw UnusableInput(error.what());
  }
}

}  // namespace doctor
