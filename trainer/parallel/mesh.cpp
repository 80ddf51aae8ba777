#include "trainer/parallel/mesh.hpp"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <fmt/format.h>
#include <malloc.h>
#include <sched.h>

#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "trainer/parallel/backends.hpp"
#include "trainer/say.hpp"

namespace doctor::train {
namespace {

c10::Device take_cpu(const Options& options, const Placement& placement) {
  // Each step needs the memory that the last one freed, and would otherwise fault it in again.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  cpu_set_t cores;
  sched_getaffinity(0, sizeof cores, &cores);
  if (std::getenv("OMP_NUM_THREADS") == nullptr)
    at::set_num_threads(std::max(CPU_COUNT(&cores) / placement.local_size, 1));
  if (placement.rank == 0 && options.tf32) say("note: --tf32 has no effect on the CPU");
  if (placement.rank == 0 && options.offload) say("note: --offload has no effect when training on the CPU");
  if (placement.rank == 0 && !options.use_cpu && std::filesystem::exists("/dev/nvidiactl"))
    say("note: training on the CPU, as no GPU is visible or this build has no CUDA");
  return c10::kCPU;
}

c10::Device take_device(const Options& options, const Placement& placement) {
  const int gpus = options.use_cpu ? 0 : gpu_count();
  if (gpus == 0) return take_cpu(options, placement);
  // Slurm can show each rank its own GPU alone.
  if (placement.local_size > gpus && (gpus > 1 || options.given.contains("nproc"))) {
    throw std::runtime_error(fmt::format(
        "NCCL needs a GPU for each of the {} ranks, and there are {}. Start fewer, or give --use_cpu",
        placement.local_size, gpus));
  }
  at::globalContext().setAllowTF32CuBLAS(options.tf32);
  return take_gpu(placement.local_rank % gpus);
}

class GroupMaker {
 public:
  GroupMaker(const Options& options, const Placement& placement, c10::Device device)
      : placement_(placement), device_(device), timeout_(std::chrono::seconds(options.ddp_timeout)) {}

  Group make(const std::string& name, trace::Members members) {
    const trace::NewGroup creation(name, members);
    try {
      auto group = connect(name, members);
      creation.created(group.get(), device_.is_cpu() ? Backend::gloo : Backend::nccl);
      return {group, device_};
    } catch (const std::exception&) {
      creation.failed();
      throw;
    }
  }

  // Makes this rank's one of several groups that are alike, the first of which is `members`.
  Group make_one_of(const std::string& name, trace::Members members, int spacing, int own) {
    std::optional<Group> group;
    for (int index = 0; index < placement_.size / members.count; ++index, members.first += spacing) {
      if (index == own) {
        group = make(name, members);
      } else {
        trace::note_group(name, members);
      }
    }
    return *group;
  }

 private:
  c10::intrusive_ptr<c10d::Store> open_store() const {
    if (placement_.address.empty())
      return c10::make_intrusive<c10d::FileStore>(placement_.file, placement_.size);
    c10d::TCPStoreOptions options;
    options.port = static_cast<std::uint16_t>(placement_.port);
    options.isServer = placement_.rank == 0 && !placement_.launcher_has_store;
    options.waitWorkers = false;
    return c10::make_intrusive<c10d::TCPStore>(placement_.address, options);
  }

  c10::intrusive_ptr<c10d::ProcessGroup> connect(const std::string& name, trace::Members members) {
    if (!store_) store_ = open_store();
    store_->setTimeout(timeout_);
    const std::string unique = fmt::format("{}-{}-{}", name, members.first, placement_.attempt);
    BackendRequest request{.store = c10::make_intrusive<c10d::PrefixStore>(unique, store_),
                           .name = unique,
                           .rank = (placement_.rank - members.first) / members.stride,
                           .timeout = timeout_,
                           .one_host = placement_.one_host()};
    for (int i = 0; i < members.count; ++i) request.members.push_back(members.first + i * members.stride);
    const auto type = device_.is_cpu() ? c10d::ProcessGroup::GLOO : c10d::ProcessGroup::NCCL;
    auto group = c10::make_intrusive<c10d::ProcessGroup>(request.store, request.rank, members.count);
    group->setDefaultBackend(type);
    if (device_.has_index()) group->setBoundDeviceId(device_);
    group->setBackend(device_.type(), type, device_.is_cpu() ? make_gloo(request) : make_nccl(request));
    return group;
  }

  const Placement& placement_;
  c10::Device device_;
  std::chrono::milliseconds timeout_;
  c10::intrusive_ptr<c10d::Store> store_;
};

}  // namespace

Mesh join_mesh(const Options& options, const Placement& placement) {
  const auto scope = trace::Scope::phase("setup");
  const c10::Device device = take_device(options, placement);
  GroupMaker maker(options, placement, device);
  const Group world = maker.make("world", {.count = placement.size});
  if (options.tp == 1) return {device, world, world};
  return {device, world,
          maker.make_one_of("data", {.count = placement.size / options.tp, .stride = options.tp}, 1,
                            placement.rank % options.tp),
          maker.make_one_of("tensor", {.count = options.tp}, options.tp, placement.rank / options.tp)};
}

}  // namespace doctor::train
