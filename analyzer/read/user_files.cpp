#include "analyzer/read/user_files.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "analyzer/read/dump.hpp"
#include "analyzer/read/flight/flight_files.hpp"
#include "analyzer/read/flight/flight_job.hpp"
#include "analyzer/read/log/log_file.hpp"
#include "analyzer/read/log/log_job.hpp"
#include "analyzer/read/log/regex.hpp"

namespace doctor {
namespace {

namespace fs = std::filesystem;

constexpr int kSearchDepth = 5;
constexpr std::size_t kMaxFiles = 300'000;

// Programs and their settings quote the messages that we look for, and weights take long to read.
constexpr auto kNotEvidence = std::to_array<std::string_view>(
    {".py",  ".pyc",  ".ipynb", ".sh",   ".sbatch", ".slurm",       ".yaml", ".yml",   ".toml",   ".md",
     ".rst", ".html", ".c",     ".cc",   ".cpp",    ".h",           ".hpp",  ".cu",    ".o",      ".a",
     ".so",  ".pt",   ".pth",   ".ckpt", ".distcp", ".safetensors", ".npy",  ".arrow", ".parquet"});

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
    if (name.string().starts_with('.') || is_part_of_dump(name) || name == "site-packages") continue;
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

bool is_binary(std::string_view head) {
  const auto controls = std::ranges::count_if(head, [](char c) { return c > 0 && c < '\a'; });
  return controls > 16 && controls > std::ssize(head) / 200;
}

class UserFiles {
 public:
  // A dump gets here only if it is a pipe, or to give its error.
  void read(const fs::path& path) {
    const std::string name = path == kStandardInput ? "(standard input)" : path.string();
    try {
      const ByteSource source = open_bytes(path);
      std::string head;
      read_more(source, kDumpHeadBytes, head);
      if (looks_like_flight_dump(head)) {
        dumps_.read(path, source, head);
      } else if (!is_binary(head)) {
        read_log(name, bytes_of(head, source), facts_);
      }
    } catch (const std::runtime_error& error) {
      unreadable_[error.what()].push_back(name);
    }
  }

  Evidence read_all(const std::vector<fs::path>& files) && {
    for (const fs::path& file : dumps_.read_in_parallel(files)) read(file);
    UntracedJob job;
    add_flight_dumps(std::move(dumps_).newest(job.rest.notes), job);
    // A script's own output, in a file apart, may give the job's size and its exit status.
    if (!facts_.files.empty() || !job.ranks.empty()) add_logs(facts_, job);
    for (const auto& [problem, names] : unreadable_) {
      const std::string more = names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : "";
      job.rest.damage.push_back(fmt::format("Could not read all of {}{}: {}.", names[0], more, problem));
    }
    return std::move(job).finish();
  }

 private:
  FlightFiles dumps_;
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
  try {
    return UserFiles().read_all(files);
  } catch (const std::runtime_error& error) {
    throw UnusableInput(error.what());
  }
}

}  // namespace doctor
