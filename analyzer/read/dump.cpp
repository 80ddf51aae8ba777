#include "analyzer/read/dump.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>

namespace doctor {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// dumps/ holds a folder for each run, and that holds a dump for each monitor.
constexpr int kSearchDepth = 2;

void search(const fs::path& folder, int depth, std::set<fs::path>& dumps) {
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.is_directory(error)) {
      if (depth > 0) search(entry.path(), depth - 1, dumps);
    } else if (entry.path().filename() == kRunFileName || entry.path().extension() == kTraceExtension) {
      dumps.insert(folder.lexically_normal());
    }
  }
  if (error && depth == kSearchDepth)
    throw UnusableInput(fmt::format("cannot read {}: {}", folder.string(), error.message()));
}

std::int64_t started_at(const fs::path& dump) {
  try {
    return read_run_file(dump / kRunFileName).started;
  } catch (const std::runtime_error&) {
    const auto changed = std::chrono::file_clock::to_sys(fs::last_write_time(dump));
    return std::chrono::duration_cast<std::chrono::milliseconds>(changed.time_since_epoch()).count();
  }
}

}  // namespace

bool is_part_of_dump(const fs::path& file) {
  constexpr std::array kNames{kRunFileName, kLaunchFileName, kReplayFileName, "report.json"};
  return file.extension() == kTraceExtension || std::ranges::count(kNames, file.filename().string()) != 0;
}

fs::path folder_of_runs_in(const fs::path& folder) {
  return (folder / kDefaultFolderOfRuns).lexically_normal();
}

std::vector<fs::path> find_dumps(const std::vector<fs::path>& paths) {
  std::set<fs::path> found;
  for (const fs::path& path : paths) {
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (error) throw UnusableInput(fmt::format("cannot read {}: {}", path.string(), error.message()));
    if (!fs::is_directory(status) && !is_part_of_dump(path)) continue;
    const fs::path folder = fs::is_directory(status) ? path
                            : path.has_parent_path() ? path.parent_path()
                                                     : ".";
    search(folder, kSearchDepth, found);
    // Where jobs are started, the newest may have had no --out. But those runs alone must not hide a log
    // there.
    if (const fs::path runs = folder_of_runs_in(folder);
        !found.empty() && fs::is_directory(status) && fs::is_directory(runs, error))
      search(runs, kSearchDepth, found);
  }
  std::vector<std::pair<std::int64_t, fs::path>> dated;
  for (const fs::path& dump : found) dated.emplace_back(started_at(dump), dump);
  std::ranges::sort(dated, std::greater{});
  const auto dumps = dated | std::views::values;
  return {dumps.begin(), dumps.end()};
}

Dump::Dump(const fs::path& folder, std::size_t dumps) : folder_(folder) {
  try {
    run_ = read_run_file(folder / kRunFileName);
    has_run_file_ = true;
  } catch (const std::runtime_error& error) {
    unreadable_[error.what()].emplace_back(kRunFileName);
  }
  std::set<fs::path> traces;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    // macOS adds a hidden companion for each file that it archives.
    const bool hidden = entry.path().filename().string().starts_with('.');
    if (entry.path().extension() == kTraceExtension && entry.is_regular_file() && !hidden)
      traces.insert(entry.path());
  }
  if (dumps > 1) ranks_read_together_ = dumps * traces.size();
  for (const fs::path& trace : traces) read_file(trace);
}

Dump::Traced& Dump::traced_of(const ring::Process& process) {
  const auto [entry, is_new] = processes_.try_emplace({process.attached_at, process.pid});
  if (is_new) entry->second.decoder = RankDecoder(ranks_read_together_);
  return entry->second;
}

void Dump::read_file(const fs::path& path) {
  Traced* traced = nullptr;
  try {
    read_trace(path, [&](const ring::Process& process, const Look& look) {
      add(process, look);
      traced = &traced_of(process);
      traced->file = path.filename();
    });
  } catch (const std::runtime_error& error) {
    if (traced != nullptr) traced->problem = error.what();
    if (traced == nullptr) unreadable_[error.what()].push_back(path.filename());
  }
}

void Dump::add(const ring::Process& process, const Look& look) {
  Traced& traced = traced_of(process);
  traced.decoder.apply(process, look, traced.rank);
  traced.complete = look.probe && look.probe->last != 0;
  traced.problem.clear();
  if (traced.rank.state != ProcessState::ended)
    last_seen_alive_ = std::max(last_seen_alive_, traced.rank.observed);
}

// Nobody saw when or how these processes were killed. We take the earliest time that it can have been,
// so as to invent no stall. Unless a rank had an error of its own, the job was stopped from outside.
void Dump::date_unwatched_deaths(Evidence& evidence) const {
  Time latest = last_seen_alive_;
  bool raised = false;
  for (const Rank& rank : evidence.ranks) {
    latest = std::max({latest, rank.last_progress, rank.ended.value_or(Time{})});
    raised = raised || rank.exception;
  }
  for (Rank& rank : evidence.ranks) {
    if (rank.state != ProcessState::ended || rank.ended) continue;
    rank.ended = latest + (raised ? 1s : 0s);
    evidence.run.interrupted = rank.ended;
  }
}

Evidence Dump::take_evidence(bool monitored) {
  Evidence evidence{.run = run_.facts};
  evidence.run.monitored = monitored;
  evidence.ranks.reserve(processes_.size());  // growing would copy their histories
  Time newest{};
  for (const Traced& traced : processes_ | std::views::values)
    newest = std::max(newest, traced.rank.observed);
  for (Traced& traced : processes_ | std::views::values) {
    // The monitor saves every trace at once, so one that is behind the rest has lost its end.
    const bool behind = !traced.complete && (finished() || traced.rank.observed < newest - 2s);
    if (behind && traced.problem.empty()) traced.problem = "it is truncated";
    if (!traced.problem.empty() && (behind || !monitored)) unreadable_[traced.problem].push_back(traced.file);
    // A look that is being written at this moment leaves the one before it standing.
    const bool under_way = monitored && !traced.complete && traced.rank.observed != Time{};
    traced.rank.current = (traced.rank.current || under_way) && !behind;
    evidence.run.cut_short = evidence.run.cut_short || (!traced.complete && !monitored && !finished());
    evidence.ranks.push_back(std::move(traced.rank));
  }
  date_unwatched_deaths(evidence);

  for (const auto& [problem, files] : unreadable_) {
    const std::string more = files.size() > 1 ? fmt::format(" and {} more", files.size() - 1) : "";
    evidence.damage.push_back(fmt::format("Could not read all of {}{}: {}.", files[0], more, problem));
  }
  const bool any_rank =
      std::ranges::any_of(evidence.ranks, [](const Rank& rank) { return rank.number() >= 0; });
  if (!any_rank && !evidence.damage.empty()) {
    throw UnusableInput(
        fmt::format("nothing in {} can be used. {}", folder_.string(), fmt::join(evidence.damage, " ")));
  }
  if (evidence.run.cut_short && has_run_file_) evidence.damage.emplace_back(kCutShort);
  return evidence;
}

}  // namespace doctor
