#include "monitor/ring_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cstdlib>
#include <string>

namespace doctor {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPrefix = "nccl-doctor-";
constexpr const char* kDumpLink = "dump";

fs::path shared_memory() {
  const char* chosen = std::getenv("NCCL_DOCTOR_SHM");
  return chosen != nullptr && *chosen != '\0' ? fs::absolute(chosen) : "/dev/shm";
}

Descriptor open_folder(const fs::path& folder) {
  return Descriptor(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

}  // namespace

RingFolder::RingFolder(const fs::path& dump) {
  std::string name = shared_memory() / (std::string(kPrefix) + "XXXXXX");
  if (mkdtemp(name.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(),
                            "cannot make a folder in " + shared_memory().string());
  }
  path_ = name;
  lock_ = open_folder(path_);
  flock(lock_.get(), LOCK_EX);
  // Made after the lock is taken: a folder without it is not yet abandoned.
  std::error_code ignored;
  fs::create_directory_symlink(fs::absolute(dump.empty() ? "none" : dump), path_ / kDumpLink, ignored);
}

RingFolder::~RingFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::vector<fs::path> rings_in(const fs::path& folder) {
  std::vector<fs::path> rings;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (entry->path().extension() == ".ring") rings.push_back(entry->path());
  }
  return rings;
}

FolderState state_of(const fs::path& folder) {
  const Descriptor opened = open_folder(folder);
  struct stat status{};
  if (!folder.filename().string().starts_with(kPrefix) || !opened || fstat(opened.get(), &status) != 0 ||
      status.st_uid != geteuid() || dump_of(folder).empty()) {
    return FolderState::gone;
  }
  return flock(opened.get(), LOCK_SH | LOCK_NB) == 0 ? FolderState::abandoned : FolderState::monitored;
}

std::vector<fs::path> abandoned_ring_folders() {
  std::vector<fs::path> folders;
  std::error_code error;
  for (fs::directory_iterator entry(shared_memory(), error), end; entry != end; entry.increment(error)) {
    const bool ours = entry->path().filename().string().starts_with(kPrefix);
    if (ours && state_of(entry->path()) == FolderState::abandoned) folders.push_back(entry->path());
  }
  return folders;
}

fs::path dump_of(const fs::path& ring_folder) {
  std::error_code ignored;
  return fs::read_symlink(ring_folder / kDumpLink, ignored);
}

}  // namespace doctor
