// The bytes of a file or of standard input, gzipped or not.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace doctor {

constexpr std::string_view kStandardInput = "-";

// Fills as much of the buffer as it can, and returns how much. Throws std::runtime_error.
using ByteSource = std::function<std::size_t(std::span<char>)>;

ByteSource open_bytes(const std::string& path);
// Adds to `bytes`, up to `size` in all.
void read_more(const ByteSource& source, std::size_t size, std::string& bytes);
// `head`, which must outlive the result, and then `rest`.
ByteSource bytes_of(std::string_view head, ByteSource rest = {});

}  // namespace doctor
