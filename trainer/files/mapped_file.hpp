#pragma once

#include <boost/interprocess/mapped_region.hpp>
#include <filesystem>
#include <string_view>

namespace doctor::train {

// A whole file, read only. Throws Refusal if it cannot be read.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);

  [[nodiscard]] std::string_view bytes() const {
    return {static_cast<const char*>(region_.get_address()), region_.get_size()};
  }

 private:
  boost::interprocess::mapped_region region_;
};

}  // namespace doctor::train
