#include "cli/evidence.hpp"

#include <fmt/format.h>

#include "monitor/abandoned.hpp"
#include "monitor/ring_folder.hpp"
#include "monitor/say.hpp"

namespace doctor {

Loaded load_evidence(const std::vector<std::string>& paths) {
  const auto dumps = find_dumps({paths.begin(), paths.end()});
  const std::string folder = dumps.front();
  if (dumps.size() > 1) say(fmt::format("found {} runs; this is the newest, {}.", dumps.size(), folder));

  Dump dump(folder);
  const FolderState rings = dump.finished() ? FolderState::gone : state_of(dump.run().rings);
  if (rings == FolderState::abandoned) add_abandoned_rings(dump);
  return {dump.take_evidence(rings == FolderState::monitored), dump.run().findings, folder};
}

}  // namespace doctor
