#pragma once

#include <filesystem>
#include <vector>

#include "monitor/descriptor.hpp"

namespace doctor {

// A run's private folder in shared memory, where its processes put their rings. The monitor holds a
// lock on it, so a folder that is not locked belongs to a monitor that was killed.
class RingFolder {
 public:
  // Throws std::system_error.
  explicit RingFolder(const std::filesystem::path& dump);
  RingFolder(const RingFolder&) = delete;
  RingFolder& operator=(const RingFolder&) = delete;
  ~RingFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  Descriptor lock_;
};

std::vector<std::filesystem::path> rings_in(const std::filesystem::path& folder);

enum class FolderState : std::uint8_t { gone, monitored, abandoned };

// `gone` also for a path that is not a ring folder of this user's.
FolderState state_of(const std::filesystem::path& folder);

std::vector<std::filesystem::path> abandoned_ring_folders();
std::filesystem::path dump_of(const std::filesystem::path& ring_folder);

}  // namespace doctor
