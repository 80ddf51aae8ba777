#include "analyzer/read/byte_source.hpp"

#include <fmt/format.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <stdexcept>

namespace doctor {
namespace {

// A log shrinks by 5 to 50 times. Only a run of one byte comes near gzip's limit of 1,030.
constexpr std::int64_t kMaxExpansion = 500;
constexpr std::int64_t kAlwaysAllowed = std::int64_t{64} << 20;
constexpr unsigned kBufferBytes = 32 << 10;

}  // namespace

ByteSource open_bytes(const std::string& path) {
  gzFile opened = path == kStandardInput ? gzdopen(dup(STDIN_FILENO), "rb") : gzopen(path.c_str(), "rbe");
  if (opened == nullptr) throw std::runtime_error(std::strerror(errno));
  gzbuffer(opened, kBufferBytes);
  // A pipe has no offset, so what went into the decompressor can only be counted for a file.
  return [file = std::shared_ptr<gzFile_s>(opened, gzclose),
          total = std::int64_t{0}](std::span<char> buffer) mutable -> std::size_t {
    const int size = gzread(file.get(), buffer.data(), static_cast<unsigned>(buffer.size()));
    int error = Z_OK;
    gzerror(file.get(), &error);
    if (error == Z_ERRNO) throw std::runtime_error(std::strerror(errno));
    if (size <= 0 && error != Z_OK)
      throw std::runtime_error(error == Z_BUF_ERROR ? "its gzip data is truncated"
                                                    : "its gzip data is damaged");
    total += size;
    const std::int64_t packed = total > kAlwaysAllowed ? gzoffset(file.get()) : -1;
    if (packed >= 0 && total > kMaxExpansion * packed)
      throw std::runtime_error(fmt::format("it unpacks to more than {} times its size", kMaxExpansion));
    return size;
  };
}

void read_more(const ByteSource& source, std::size_t size, std::string& bytes) {
  constexpr std::size_t kStep = 256 << 10;
  for (std::size_t added = 1; added > 0 && bytes.size() < size;) {
    const std::size_t held = bytes.size();
    bytes.resize(std::min(size, held + kStep));
    added = source(std::span(bytes).subspan(held));
    bytes.resize(held + added);
  }
}

ByteSource bytes_of(std::string_view head, ByteSource rest) {
  return [head, rest = std::move(rest)](std::span<char> buffer) mutable -> std::size_t {
    if (head.empty()) return rest ? rest(buffer) : 0;
    const std::size_t size = head.copy(buffer.data(), buffer.size());
    head.remove_prefix(size);
    return size;
  };
}

}  // namespace doctor
