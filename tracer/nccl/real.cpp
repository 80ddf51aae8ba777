#include "tracer/nccl/real.hpp"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <climits>
#include <cstring>

#include "tracer/ring/format.hpp"
#include "tracer/ring/id_table.hpp"

namespace doctor::nccl {
namespace {

// By name and caller, as a process may hold two copies of NCCL.
ring::IdTable<4096> found;

// Looks in a library and in those that it needs. Where the function is, the library is kept loaded.
void* find_from(const char* path, const char* name) {
  void* library = path != nullptr && *path != '\0' ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (library == nullptr) return nullptr;
  void* function = dlsym(library, name);
  Dl_info ours{};
  Dl_info theirs{};
  dladdr(&found, &ours);
  if (function != nullptr && dladdr(function, &theirs) != 0 && theirs.dli_fbase != ours.dli_fbase)
    return function;
  dlclose(library);
  return nullptr;
}

// One library at a time, because dlopen may not be called while the list is being walked.
void* find_anywhere(const char* name) {
  struct Walk {
    int left;
    std::array<char, PATH_MAX> path;
  };
  const auto take = [](dl_phdr_info* library, std::size_t /*size*/, void* argument) {
    auto& walk = *static_cast<Walk*>(argument);
    if (walk.left-- > 0) return 0;
    std::strncpy(walk.path.data(), library->dlpi_name, walk.path.size() - 1);
    return 1;
  };
  for (int index = 0;; ++index) {
    Walk walk{index, {}};
    if (dl_iterate_phdr(take, &walk) == 0) return nullptr;
    if (void* function = find_from(walk.path.data(), name)) return function;
  }
}

// RTLD_NEXT finds nothing if NCCL came in under RTLD_LOCAL, as it does with a Python extension. After a tail
// call, not even the caller is the one that needs NCCL.
void* search(const char* name, const void* caller) {
  if (void* function = dlsym(RTLD_NEXT, name)) return function;
  Dl_info place{};
  if (dladdr(caller, &place) != 0) {
    if (void* function = find_from(place.dli_fname, name)) return function;
  }
  return find_anywhere(name);
}

}  // namespace

void* find_real(const char* name, const void* caller) {
  const std::uint64_t key =
      ring::mix(reinterpret_cast<std::uintptr_t>(name), reinterpret_cast<std::uintptr_t>(caller));
  if (const std::uint64_t known = found.get(key)) return std::bit_cast<void*>(known);
  void* function = search(name, caller);
  found.set(key, reinterpret_cast<std::uintptr_t>(function));
  return function;
}

}  // namespace doctor::nccl
