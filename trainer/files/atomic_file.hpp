#pragma once

#include <filesystem>
#include <fstream>
#include <string_view>

namespace doctor::train {

// A file that takes its name only when it is whole and on the disk. Failures throw std::system_error.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);

  void write(std::string_view bytes);
  void commit();

 private:
  void check() const;

  std::filesystem::path path_;
  std::ofstream stream_;
};

// The name under which a file or a folder is written.
std::filesystem::path partial_name(const std::filesystem::path& path);

// Gives what was written under the partial name its own, so that a crash of the host leaves one or the other.
void publish(const std::filesystem::path& path);

}  // namespace doctor::train
