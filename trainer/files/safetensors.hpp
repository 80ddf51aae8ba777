// The safetensors format: a 64-bit length, a JSON header of that length, then the tensors' bytes.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "trainer/files/atomic_file.hpp"

namespace doctor::train {

class MappedFile;
using Shape = std::vector<std::int64_t>;

struct TensorHeader {
  std::string name;
  Shape shape;
  std::string dtype = "F32";
};

struct StoredTensor {
  TensorHeader header;
  std::string_view bytes;  // not aligned
  std::shared_ptr<const MappedFile> file;
};

using StoredTensors = std::map<std::string, StoredTensor>;

// Maps the file, and checks every size against it. Throws Refusal.
StoredTensors read_safetensors(const std::filesystem::path& path);

// From model.safetensors, or from the shards that model.safetensors.index.json lists.
StoredTensors read_model_folder(const std::filesystem::path& folder);

// Moves one tensor from `from`, which was read from `place`, to `into`. Throws Refusal unless it has this
// shape.
void take_tensor(StoredTensors& from, const std::string& name, const Shape& shape,
                 const std::filesystem::path& place, StoredTensors& into);

// Writes the header. The caller then writes each tensor in this order, so that only one need be in memory.
AtomicFile begin_safetensors(const std::filesystem::path& path, const std::vector<TensorHeader>& tensors);

}  // namespace doctor::train
