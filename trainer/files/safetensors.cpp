#include "trainer/files/safetensors.hpp"

#include <fmt/ranges.h>

#include <cstring>
#include <set>

#include "trainer/files/json_file.hpp"
#include "trainer/files/mapped_file.hpp"
#include "trainer/plan/refusal.hpp"

namespace doctor::train {
namespace {

std::uint64_t bytes_of(const TensorHeader& tensor) {
  static const std::map<std::string, std::uint64_t> kItemSizes{
      {"F32", 4}, {"F16", 2}, {"BF16", 2}, {"I64", 8}};
  const auto found = kItemSizes.find(tensor.dtype);
  if (found == kItemSizes.end())
    throw Refusal("{} is {}, and quantized weights are not supported", tensor.name, tensor.dtype);
  std::uint64_t bytes = found->second;
  for (const std::int64_t size : tensor.shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes))
      throw Refusal("{} has a bad shape", tensor.name);
  }
  return bytes;
}

StoredTensors tensors_in(const std::shared_ptr<const MappedFile>& file) {
  std::string_view rest = file->bytes();
  if (rest.starts_with("version https://git-lfs")) throw Refusal("it is a Git LFS pointer. Run git lfs pull");
  std::uint64_t length = 0;
  if (rest.size() < sizeof length) throw Refusal("it is empty or cut off");
  std::memcpy(&length, rest.data(), sizeof length);
  rest.remove_prefix(sizeof length);
  if (length > std::min(rest.size(), std::size_t{64} << 20))
    throw Refusal("it is cut off, or is not a safetensors file");
  const nlohmann::json header = parse_object(rest.substr(0, length));
  rest.remove_prefix(length);

  StoredTensors tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const TensorHeader tensor{name, entry.at("shape"), entry.at("dtype")};
    const auto [begin, end] = entry.at("data_offsets").get<std::pair<std::uint64_t, std::uint64_t>>();
    if (begin > end || end - begin != bytes_of(tensor))
      throw Refusal("{} does not have its shape's size", name);
    if (end > rest.size()) throw Refusal("it is cut off before the end of {}", name);
    tensors[name] = {tensor, rest.substr(begin, end - begin), file};
  }
  return tensors;
}

}  // namespace

StoredTensors read_safetensors(const std::filesystem::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  try {
    return tensors_in(file);
  } catch (const std::exception& error) {
    throw Refusal("{}: {}", path.string(), error.what());
  }
}

StoredTensors read_model_folder(const std::filesystem::path& folder) {
  const auto index = folder / "model.safetensors.index.json";
  if (exists(folder / "model.safetensors") || !exists(index))
    return read_safetensors(folder / "model.safetensors");
  std::set<std::string> shards;
  for (const auto& shard : read_json_file(index).value("weight_map", nlohmann::json::object())) {
    if (!shard.is_string()) throw Refusal("{}: weight_map must hold file names", index.string());
    shards.insert(shard.get<std::string>());
  }
  StoredTensors tensors;
  for (const std::string& shard : shards) tensors.merge(read_safetensors(folder / shard));
  return tensors;
}

void take_tensor(StoredTensors& from, const std::string& name, const Shape& shape,
                 const std::filesystem::path& place, StoredTensors& into) {
  const auto found = from.find(name);
  if (found == from.end()) throw Refusal("{} has no tensor {}", place.string(), name);
  if (found->second.header.shape != shape) {
    throw Refusal("{}: {} has the shape {}, and the model needs {}", place.string(), name,
                  found->second.header.shape, shape);
  }
  into[name] = std::move(found->second);
  from.erase(found);
}

AtomicFile begin_safetensors(const std::filesystem::path& path, const std::vector<TensorHeader>& tensors) {
  nlohmann::json header{{"__metadata__", {{"format", "pt"}}}};
  std::uint64_t offset = 0;
  for (const TensorHeader& tensor : tensors) {
    const std::uint64_t begin = std::exchange(offset, offset + bytes_of(tensor));
    header[tensor.name] = {
        {"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {begin, offset}}};
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = text.size();
  AtomicFile file(path);
  file.write({reinterpret_cast<const char*>(&length), sizeof length});
  file.write(text);
  return file;
}

}  // namespace doctor::train
