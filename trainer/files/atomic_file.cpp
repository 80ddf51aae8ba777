#include "trainer/files/atomic_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <system_error>
#include <utility>

namespace doctor::train {
namespace {

void flush_to_disk(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const int error = descriptor < 0 || fsync(descriptor) != 0 ? errno : 0;
  close(descriptor);
  // Some network file systems cannot flush a folder.
  if (error != 0 && error != EINVAL)
    throw std::system_error(error, std::generic_category(), "cannot write " + path.string());
}

}  // namespace

AtomicFile::AtomicFile(std::filesystem::path path)
    : path_(std::move(path)), stream_(partial_name(path_), std::ios::binary) {
  check();
}

void AtomicFile::write(std::string_view bytes) {
  stream_ << bytes;
  check();
}

void AtomicFile::commit() {
  stream_.close();
  check();
  publish(path_);
}

void AtomicFile::check() const {
  if (!stream_) throw std::system_error(errno, std::generic_category(), "cannot write " + path_.string());
}

std::filesystem::path partial_name(const std::filesystem::path& path) {
  return path.string() + ".partial";
}

void publish(const std::filesystem::path& path) {
  flush_to_disk(partial_name(path));
  std::filesystem::rename(partial_name(path), path);
  flush_to_disk(std::filesystem::absolute(path).parent_path());
}

}  // namespace doctor::train
