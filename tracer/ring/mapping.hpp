#pragma once

#include <boost/interprocess/mapped_region.hpp>
#include <cstddef>
#include <filesystem>
#include <span>

namespace doctor::ring {

// A ring's file in shared memory, mapped into this process. Boost.Interprocess does the mapping only:
// its locks would not survive a killed holder.
class Mapping {
 public:
  // Makes a new, zeroed file that only its owner can read. Its pages are reserved first, because
  // touching a page that a full /dev/shm cannot supply kills the process with SIGBUS.
  static Mapping create(const std::filesystem::path& path, std::size_t size);
  static Mapping open_read_only(const std::filesystem::path& path);

  [[nodiscard]] std::span<std::byte> bytes() const {
    return {static_cast<std::byte*>(region_.get_address()), region_.get_size()};
  }

 private:
  Mapping(const std::filesystem::path& path, boost::interprocess::mode_t mode);

  boost::interprocess::mapped_region region_;
};

}  // namespace doctor::ring
