// The double's public functions: communicators and groups.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <utility>

#include "tests/nccl/double/communicator.hpp"
#include "tests/nccl/double/profiler.hpp"

namespace {

thread_local int depth = 0;
thread_local std::vector<Task> pending;
thread_local std::vector<std::function<void()>> creations;
thread_local void* group_api = nullptr;

// The plugin hears of a communicator only once every rank has joined it, and on a thread of NCCL's.
void join(DoubleComm& comm) {
  static std::mutex lock;
  static std::map<std::pair<std::uint64_t, int>, int> occurrences;
  std::unique_lock held(lock);
  const std::string path =
      "nccl-" + std::to_string(comm.hash) + '-' + std::to_string(occurrences[{comm.hash, comm.rank}]++);
  held.unlock();
  const int file = open(path.c_str(), O_RDWR | O_CREAT, 0600);
  if (ftruncate(file, sizeof(Meeting)) != 0) std::abort();
  comm.meeting =
      static_cast<Meeting*>(mmap(nullptr, sizeof(Meeting), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  close(file);
  ++comm.meeting->joined;
  poll_until([&] { return comm.meeting->joined >= static_cast<std::uint64_t>(comm.size); });
  serve_ras();
  comm.profiler = init_profiler(comm.hash, comm.size, comm.rank);
  comm.proxy = std::thread(run_proxy, std::ref(comm));
  comm.in_progress = false;
}

ncclResult_t end_group() {
  if (--depth > 0) return ncclSuccess;
  std::vector<std::thread> threads;
  for (auto& creation : std::exchange(creations, {})) threads.emplace_back(std::move(creation));
  std::ranges::for_each(threads, &std::thread::join);
  std::map<DoubleComm*, std::vector<Task>> by_comm;
  for (const Task& task : std::exchange(pending, {})) by_comm[task.comm].push_back(task);
  ncclResult_t result = ncclSuccess;
  for (const auto& [comm, tasks] : by_comm) {
    if (comm->blocking) {
      launch(tasks, group_api);
      continue;
    }
    comm->in_progress = true;
    result = ncclInProgress;
    std::thread(
        [](const std::vector<Task>& own, void* parent) {
          launch(own, parent);
          own[0].comm->in_progress = false;
        },
        tasks, group_api)
        .detach();
  }
  stop_event(std::exchange(group_api, nullptr));
  return result;
}

void append(Task task) {
  const bool captured = is_capturing(task.stream);
  void* context = task.comm->profiler;
  if (pending.empty()) group_api = start_event(context, Descriptor(kGroupApi, nullptr).at(24, captured));
  Descriptor descriptor(task.is_message() ? kP2pApi : kCollApi, group_api);
  descriptor.at(24, task.function).at(32, task.count).at(40, task.type_name());
  task.api = start_event(context, task.is_message()
                                      ? descriptor.at(48, task.stream).at(56, captured)
                                      : descriptor.at(48, task.peer).at(56, task.stream).at(64, captured));
  stop_event(task.api);
  pending.push_back(task);
}

ncclResult_t post(const Task& task) {
  if (task.comm == nullptr || task.peer < 0 || task.peer >= task.comm->size) return ncclInvalidArgument;
  ++depth;
  if (task.is("AlltoAll")) {
    for (int peer = 0; peer < task.comm->size; ++peer) {
      for (const char* half : {"Send", "Recv"})
        append({half, task.count, task.type, peer, task.comm, task.stream});
    }
  } else if (task.is_message() || (task.count > 0 && task.comm->size > 1)) {
    append(task);
  }
  return end_group();
}

ncclResult_t create(ncclComm_t* comm, int size, const ncclUniqueId& id, int rank, bool blocking) {
  auto* made = *comm =
      new DoubleComm{std::hash<std::string_view>{}(id.internal.data()), rank, size, blocking};
  if (!blocking) {
    made->in_progress = true;
    std::thread(join, std::ref(*made)).detach();
    return ncclInProgress;
  }
  ++depth;
  creations.emplace_back([made] { join(*made); });
  return end_group();
}

ncclResult_t close_down(ncclComm_t comm) {
  poll_until([&] { return comm->kernels == 0; });
  comm->closing = true;
  comm->proxy.join();
  finalize_profiler(comm->profiler);
  return ncclSuccess;
}

}  // namespace

using std::size_t;

extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  *version = nccl_version();
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const char* fixed = std::getenv("NCCL_COMM_ID");
  *id = {};
  std::ranges::copy(fixed != nullptr ? fixed : std::to_string(std::random_device{}()), id->internal.begin());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return create(comm, size, id, rank, true);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return create(comm, size, id, rank, config->blocking != 0);
}

// Ranks keep their order, or reverse it if the key is negative.
ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t* comm,
                           ncclConfig_t* /*config*/) {
  *comm = nullptr;
  ++depth;
  creations.emplace_back([=, round = parent->splits++] {
    auto& colors = parent->meeting->colors;
    colors[parent->rank][round] = color + 2;
    auto* made = new DoubleComm{(parent->hash * 31 + round + 1) * 0x9e3779b97f4a7c15 + color};
    for (int other = 0; other < parent->size; ++other) {
      poll_until([&] { return colors[other][round] != 0; });
      if (colors[other][round] != colors[parent->rank][round]) continue;
      ++made->size;
      made->rank += (key < 0 ? other > parent->rank : other < parent->rank) ? 1 : 0;
    }
    if (color >= 0) join(*(*comm = made));
  });
  return end_group();
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  *state = comm->in_progress ? ncclInProgress : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* size) {
  *size = comm->size;
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  *rank = comm->rank;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return close_down(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->aborted = true;
  return close_down(comm);
}

ncclResult_t ncclGroupStart() {
  ++depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return end_group();
}

ncclResult_t ncclAllReduce(const void*, void*, size_t count, ncclDataType_t type, ncclRedOp_t,
                           ncclComm_t comm, cudaStream_t stream) {
  return post({"AllReduce", count, type, 0, comm, stream});
}

ncclResult_t ncclReduceScatter(const void*, void*, size_t count, ncclDataType_t type, ncclRedOp_t,
                               ncclComm_t comm, cudaStream_t stream) {
  return post({"ReduceScatter", count, type, 0, comm, stream});
}

ncclResult_t ncclReduce(const void*, void*, size_t count, ncclDataType_t type, ncclRedOp_t, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return post({"Reduce", count, type, root, comm, stream});
}

ncclResult_t ncclAllGather(const void*, void*, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return post({"AllGather", count, type, 0, comm, stream});
}

ncclResult_t ncclAlltoAll(const void*, void*, size_t count, ncclDataType_t type, ncclComm_t comm,
                          cudaStream_t stream) {
  return post({"AlltoAll", count, type, 0, comm, stream});
}

ncclResult_t ncclBroadcast(const void*, void*, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  return post({"Broadcast", count, type, root, comm, stream});
}

// As in NCCL, this call goes through the dynamic linker, and so through an interposer.
ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclSend(const void*, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return post({"Send", count, type, peer, comm, stream});
}

ncclResult_t ncclRecv(void*, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return post({"Recv", count, type, peer, comm, stream});
}
}
