#include "analyzer/read/hosts/host_dump.hpp"

#include "analyzer/threads.hpp"

namespace doctor {

std::vector<HostDump> read_host_dumps(const std::vector<std::filesystem::path>& folders,
                                      const IsMonitored& is_monitored) {
  std::vector<HostDump> dumps(folders.size());
  for_each_index(folders.size(), folders.size(), [&](std::size_t i) {
    dumps[i].folder = folders[i];
    try {
      Dump dump(folders[i], folders.size());
      dumps[i].run = dump.run();
      dumps[i].evidence = dump.take_evidence(is_monitored(folders[i], dump));
    } catch (const std::runtime_error& error) {
      dumps[i].evidence.damage.emplace_back(error.what());
      dumps[i].unusable = true;
    }
  });
  return dumps;
}

}  // namespace doctor
