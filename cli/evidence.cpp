#include "cli/evidence.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analyzer/read/byte_source.hpp"
#include "analyzer/read/merge.hpp"
#include "analyzer/read/user_files.hpp"
#include "analyzer/report/text.hpp"
#include "monitor/abandoned.hpp"
#include "monitor/ring_folder.hpp"
#include "monitor/say.hpp"

namespace doctor {
namespace {

namespace fs = std::filesystem;

Loaded load_untraced(const std::vector<fs::path>& paths) {
  Evidence evidence = read_user_files(find_user_files(paths, {}));
  const std::string first = paths.front() == kStandardInput ? "standard input" : paths.front().string();
  if (!evidence.ranks.empty())
    return {std::move(evidence), {}, paths.size() == 1 && paths[0] != kStandardInput ? first : ""};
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
  std::vector<fs::path> given(paths.begin(), paths.end());
  std::vector<fs::path> on_disk = given;
  std::erase(on_disk, kStandardInput);
  const auto dumps = find_dumps(on_disk);
  if (dumps.empty()) return load_untraced(given);
  const std::string folder = dumps.front();
  if (dumps.size() > 1) {
    say(fmt::format("found {} runs; this is the newest, {}.", dumps.size(), folder));
    // A log that lies among several runs could be any one's.
    std::erase_if(given, [](const fs::path& path) { return fs::is_directory(path); });
    given.emplace_back(folder);
  }

  Dump dump(folder);
  const FolderState rings = dump.finished() ? FolderState::gone : state_of(dump.run().rings);
  if (rings == FolderState::abandoned) add_abandoned_rings(dump);
  Evidence traced = dump.take_evidence(rings == FolderState::monitored);
  Evidence untraced;
  try {
    untraced = read_user_files(find_user_files(given, {dumps.begin() + 1, dumps.end()}));
  } catch (const UnusableInput& error) {
    traced.notes.push_back(fmt::format("The other files were left out: {}.", error.what()));
  }
  Evidence evidence = merge(std::move(traced), std::move(untraced));
  const bool in_hindsight = !evidence.ranks.empty() && evidence.ranks[0].identity.in_hindsight();
  return {std::move(evidence), in_hindsight ? std::vector<Finding>() : dump.run().findings, folder};
}

}  // namespace doctor
