#include "cli/evidence.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analyzer/analyze.hpp"
#include "analyzer/read/byte_source.hpp"
#include "analyzer/read/hosts/join.hpp"
#include "analyzer/read/hosts/one_run.hpp"
#include "analyzer/read/merge.hpp"
#include "analyzer/read/user_files.hpp"
#include "analyzer/safe_text.hpp"
#include "monitor/abandoned.hpp"
#include "monitor/exchange/shared_folder.hpp"
#include "monitor/ring_folder.hpp"
#include "monitor/say.hpp"

namespace doctor {
namespace {

namespace fs = std::filesystem;

// Of a monitor on another host, only its job's board can tell.
bool is_monitored(const fs::path& folder, Dump& dump, const std::optional<Board>& board) {
  if (dump.finished()) return false;
  const FolderState rings = state_of(dump.run().rings);
  if (rings == FolderState::abandoned) add_abandoned_rings(dump);
  if (rings != FolderState::gone) return rings == FolderState::monitored;
  return board && board->run == dump.run().shared_run && !board->silent.contains(folder.filename());
}

Loaded load_traced(OneRun run, const std::vector<fs::path>& given) {
  HostDump& first = run.dumps[0];
  Loaded loaded;
  if (run.dumps.size() == 1) {
    if (first.unusable) throw UnusableInput(first.evidence.damage[0]);
    loaded = {std::move(first.evidence), first.run.findings, first.folder};
  } else {
    const fs::path parent = first.folder.parent_path();
    const bool side_by_side = std::ranges::all_of(
        run.dumps, [&](const HostDump& dump) { return dump.folder.parent_path() == parent; });
    loaded.place = side_by_side && !parent.empty() ? parent : given.size() == 1 ? given[0] : "";
    loaded.earlier = findings_of_reporter(run.dumps);
    loaded.evidence = join_hosts(std::move(run.dumps));
  }
  std::ranges::move(run.notes, std::back_inserter(loaded.evidence.notes));
  return loaded;
}

std::vector<fs::path> on_disk(std::vector<fs::path> paths) {
  std::erase(paths, kStandardInput);
  return paths;
}

// The newest run among `dumps`, with the logs and Flight Recorder dumps that were given beside it.
Loaded load_newest(const std::vector<fs::path>& dumps, std::vector<fs::path> given) {
  const std::optional<Board> board = SharedFolder(dumps.front()).live_board();
  OneRun run = read_newest_run(
      dumps, [&](const fs::path& folder, Dump& dump) { return is_monitored(folder, dump, board); });
  std::set<fs::path> own;
  for (const HostDump& dump : run.dumps) own.insert(dump.folder);
  std::vector<fs::path> others = dumps;
  std::erase_if(others, [&](const fs::path& dump) { return own.contains(dump); });
  auto [traced, earlier, folder] = load_traced(std::move(run), on_disk(given));
  if (!others.empty()) {
    say(fmt::format("found {} runs; this is the newest, {}.", count_runs(others) + 1,
                    folder.empty() ? own.begin()->string() : folder));
    // A log that lies among several runs could be any one's.
    std::erase_if(given, [](const fs::path& path) { return fs::is_directory(path); });
    given.insert(given.end(), own.begin(), own.end());
  }

  Evidence untraced;
  try {
    untraced = read_user_files(find_user_files(given, own.size() == 1 ? others : std::vector<fs::path>()));
  } catch (const UnusableInput& error) {
    traced.notes.push_back(fmt::format("The other files were left out: {}.", error.what()));
  }
  Evidence evidence = merge(std::move(traced), std::move(untraced));
  const bool in_hindsight = !evidence.ranks.empty() && evidence.ranks[0].identity.in_hindsight();
  return {std::move(evidence), in_hindsight ? std::vector<Finding>() : std::move(earlier), folder};
}

std::vector<fs::path> find_dumps_if_there(const fs::path& folder) {
  std::error_code error;
  return fs::is_directory(folder, error) ? find_dumps({folder}) : std::vector<fs::path>();
}

Loaded load_untraced(const std::vector<fs::path>& paths) {
  Evidence evidence = read_user_files(find_user_files(paths, {}));
  const std::string first = paths.front() == kStandardInput ? "standard input" : paths.front().string();
  const bool is_one_place = paths.size() == 1 && paths[0] != kStandardInput;
  const fs::path runs = folder_of_runs_in(paths[0]);
  if (const auto dumps = is_one_place ? find_dumps_if_there(runs) : std::vector<fs::path>(); !dumps.empty()) {
    if (evidence.ranks.empty()) return load_newest(dumps, {runs});
    // The log may be a recorded run's own output, or that of a job that was not recorded.
    if (const Report report = analyze(evidence);
        report.findings.empty() && report.verdict != Verdict::healthy) {
      say(printable(fmt::format("the logs in {} show no fault, so this reads {}.", first, runs.string())));
      return load_newest(dumps, {runs});
    }
    say(printable(fmt::format("this reads the logs in {}. For the recorded runs: nccl-doctor analyze {}",
                              first, shell_path(runs))));
  }
  if (!evidence.ranks.empty()) return {std::move(evidence), {}, is_one_place ? first : ""};
  if (!evidence.damage.empty())
    throw UnusableInput(
        printable(fmt::format("nothing in {} can be used. {}", first, fmt::join(evidence.damage, " "))));
  throw UnusableInput(
      printable(fs::is_directory(paths.front())
                    ? fmt::format("there is no dump in {}, and no log of a distributed job. "
                                  "Record one with `nccl-doctor run -- COMMAND`",
                                  first)
                    : fmt::format("{} is not part of a dump, and has no line of PyTorch's "
                                  "distributed package, NCCL or a launcher. If it is an archive, unpack it",
                                  first)));
}

}  // namespace

Loaded load_evidence(const std::vector<std::string>& paths) {
  const std::vector<fs::path> given(paths.begin(), paths.end());
  const auto dumps = find_dumps(on_disk(given));
  return dumps.empty() ? load_untraced(given) : load_newest(dumps, given);
}

Loaded load_recorded_run(const std::string& folder) {
  if (const auto dumps = find_dumps({folder}); !dumps.empty()) return load_newest(dumps, {folder});
  const fs::path runs = folder_of_runs_in(folder);
  if (const auto dumps = find_dumps_if_there(runs); !dumps.empty()) return load_newest(dumps, {runs});
  throw UnusableInput(
      printable(fmt::format("there is no dump in {}. Give the --out folder of `nccl-doctor run`", folder)));
}

}  // namespace doctor
