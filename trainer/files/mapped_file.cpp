#include "trainer/files/mapped_file.hpp"

#include <boost/interprocess/file_mapping.hpp>

#include "trainer/plan/refusal.hpp"

namespace doctor::train {

MappedFile::MappedFile(const std::filesystem::path& path) {
  namespace ipc = boost::interprocess;
  std::error_code error;
  const auto size = std::filesystem::file_size(path, error);
  if (error) throw Refusal("cannot read {}: {}", path.string(), error.message());
  try {
    if (size > 0) region_ = {ipc::file_mapping(path.c_str(), ipc::read_only), ipc::read_only};
  } catch (const ipc::interprocess_exception& failure) {
    throw Refusal("cannot read {}: {}", path.string(), failure.what());
  }
}

}  // namespace doctor::train
