// What the plain NCCL program can do. Where there is a fault, it is rank 1's. scenarios.json says what must
// be found in each.
#include <algorithm>

#include "tests/nccl/rank.hpp"
#include "tracer/include/nccl_doctor.h"

namespace {

using namespace std::chrono_literals;

constexpr std::size_t kCount = 256;

void all_reduce(const Rank& rank, ncclComm_t comm, std::size_t count = kCount, ncclRedOp_t op = ncclSum) {
  must(ncclAllReduce(rank.from, rank.to, count, ncclFloat32, op, comm, rank.stream));
}

void train(const Rank& rank, ncclComm_t comm, int steps) {
  for (int step = 0; step < steps; ++step) {
    all_reduce(rank, comm);
    rank.wait();
    nccl_doctor_step();
  }
}

ncclComm_t after_three_steps(Rank& rank) {
  ncclComm_t comm = rank.connect();
  train(rank, comm, 3);
  return comm;
}

void finish(const Rank& rank, ncclComm_t comm) {
  train(rank, comm, 2);
  must(ncclCommDestroy(comm));
}

void stay_away_if(bool absent) {
  if (absent) std::this_thread::sleep_for(10min);
}

void exchange_with_all(const Rank& rank, ncclComm_t comm) {
  must(ncclGroupStart());
  for (int peer = 0; peer < kRanks; ++peer) {
    must(ncclSend(rank.from, kCount, ncclFloat32, peer, comm, rank.stream));
    must(
        ncclRecv(static_cast<float*>(rank.to) + peer * kCount, kCount, ncclFloat32, peer, comm, rank.stream));
  }
  must(ncclGroupEnd());
}

void all_to_all(const Rank& rank, ncclComm_t comm) {
  int version = 0;
  must(ncclGetVersion(&version));
  if (version < 22800) return exchange_with_all(rank, comm);
  must(ncclAlltoAll(rank.from, rank.to, kCount, ncclFloat32, comm, rank.stream));
}

cudaGraphExec_t capture_all_reduce(const Rank& rank, ncclComm_t comm) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  must(cudaStreamBeginCapture(rank.stream, cudaStreamCaptureModeGlobal));
  all_reduce(rank, comm);
  must(cudaStreamEndCapture(rank.stream, &graph));
  must(cudaGraphInstantiate(&runnable, graph, 0));
  must(cudaGraphDestroy(graph));
  return runnable;
}

// The host runs two collectives ahead of the kernel that does not end.
void get_stuck(const Rank& rank, ncclComm_t comm) {
  if (rank.number == 1) doctor::kernels::spin(3min, rank.stream);
  for (int i = 0; i < 2; ++i) all_reduce(rank, comm);
  finish(rank, comm);
}

void every_operation(Rank& rank) {
  ncclComm_t comm = after_three_steps(rank);
  must(ncclAllGather(rank.from, rank.to, kCount, ncclFloat32, comm, rank.stream));
  must(ncclReduceScatter(rank.from, rank.to, kCount, ncclFloat32, ncclMax, comm, rank.stream));
  must(ncclReduce(rank.from, rank.to, kCount, ncclUint8, ncclSum, 2, comm, rank.stream));
  must(ncclBcast(rank.to, kCount, ncclFloat32, 1, comm, rank.stream));
  if (rank.number == 0) all_reduce(rank, comm, 0);
  must(ncclGroupStart());
  all_reduce(rank, comm, 4);
  must(ncclGroupStart());
  all_reduce(rank, comm, 4096);
  must(ncclGroupEnd());
  must(ncclGroupEnd());
  all_to_all(rank, comm);

  // The first has ranks 2 and 0, in that order, and rank 1 alone. The second leaves rank 0 out.
  std::array<ncclComm_t, 2> parts{};
  must(ncclCommSplit(comm, rank.number % 2, -1 - rank.number, parts.data(), nullptr));
  must(ncclGroupStart());
  must(ncclCommSplit(comm, rank.number == 0 ? -1 : 0, rank.number, &parts[1], nullptr));
  must(ncclGroupEnd());
  if (rank.number == 2) must(ncclSend(rank.from, kCount, ncclFloat32, 1, parts[0], rank.stream));
  if (rank.number == 0) must(ncclRecv(rank.to, kCount, ncclFloat32, 0, parts[0], rank.stream));
  for (ncclComm_t part : parts) {
    if (part != nullptr) all_reduce(rank, part);
    rank.wait();
  }
  for (ncclComm_t part : parts) {
    if (part != nullptr) must(ncclCommDestroy(part));
  }
  finish(rank, comm);
  finish(rank, rank.connect());
}

void non_blocking(Rank& rank) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t comm = nullptr;
  const auto complete = [&](ncclResult_t state) {
    while (state == ncclInProgress) must(ncclCommGetAsyncError(comm, &state));
    must(state);
  };
  complete(ncclCommInitRankConfig(&comm, kRanks, rank.next_id(), rank.number, &config));
  for (int step = 0; step < 5; ++step) {
    if (rank.number == 1 && step == 3) doctor::kernels::spin(3min, rank.stream);
    complete(ncclAllReduce(rank.from, rank.to, kCount, ncclFloat32, ncclSum, comm, rank.stream));
    rank.wait();
    nccl_doctor_step();
  }
}

void pauses_after_a_broadcast(Rank& rank) {
  ncclComm_t comm = after_three_steps(rank);
  must(ncclBroadcast(rank.from, rank.to, kCount, ncclFloat32, 0, comm, rank.stream));
  rank.wait();
  std::this_thread::sleep_for(3s);
  finish(rank, comm);
}

// Rank 1 issues what the others replay, so their counts part for good.
void replays_a_graph(Rank& rank) {
  ncclComm_t comm = after_three_steps(rank);
  cudaGraphExec_t graph = capture_all_reduce(rank, comm);
  for (int step = 0; step < 4; ++step) {
    if (rank.number == 1) all_reduce(rank, comm);
    if (rank.number != 1) must(cudaGraphLaunch(graph, rank.stream));
    rank.wait();
  }
  must(cudaGraphExecDestroy(graph));
  must(ncclAllGather(rank.from, rank.to, kCount, ncclFloat32, comm, rank.stream));
  finish(rank, comm);
}

void aborts_and_recovers(Rank& rank) {
  ncclComm_t comm = after_three_steps(rank);
  if (rank.number != 1) all_reduce(rank, comm);
  std::this_thread::sleep_for(500ms);
  must(ncclCommAbort(comm));
  comm = after_three_steps(rank);
  std::this_thread::sleep_for(3s);
  finish(rank, comm);
}

void never_joins(Rank& rank) {
  stay_away_if(rank.number == 1);
  finish(rank, rank.connect());
}

void skips_a_split(Rank& rank) {
  ncclComm_t comm = after_three_steps(rank);
  stay_away_if(rank.number == 1);
  must(ncclCommSplit(comm, 0, rank.number, &comm, nullptr));
}

void skips_the_first(Rank& rank) {
  ncclComm_t comm = rank.connect();
  stay_away_if(rank.number == 1);
  finish(rank, comm);
}

void skips_a_later_one(Rank& rank) {
  ncclComm_t comm = after_three_steps(rank);
  stay_away_if(rank.number == 1);
  finish(rank, comm);
}

void is_given_up_on(Rank& rank) {
  ncclComm_t comm = after_three_steps(rank);
  stay_away_if(rank.number == 1);
  all_reduce(rank, comm);
  if (rank.finishes_within(3s)) return;
  must(ncclCommAbort(comm));
  std::exit(1);
}

void gathers_instead(Rank& rank) {
  ncclComm_t comm = after_three_steps(rank);
  if (rank.number == 1) must(ncclAllGather(rank.from, rank.to, kCount, ncclFloat32, comm, rank.stream));
  finish(rank, comm);
}

void takes_the_maximum(Rank& rank) {
  ncclComm_t comm = after_three_steps(rank);
  all_reduce(rank, comm, kCount, rank.number == 1 ? ncclMax : ncclSum);
  finish(rank, comm);
}

// Every host issues everything, so only the devices show the cycle.
void swaps_two_communicators(Rank& rank) {
  std::array comms{rank.connect(), rank.connect()};
  for (int step = 0; step < 5; ++step) {
    if (rank.number == 1 && step == 3) std::ranges::reverse(comms);
    for (ncclComm_t comm : comms) all_reduce(rank, comm);
    rank.wait();
    nccl_doctor_step();
  }
}

void does_not_send(Rank& rank) {
  ncclComm_t comm = after_three_steps(rank);
  for (int round = 0; round < 2; ++round) {
    stay_away_if(rank.number == 1 && round == 1);
    if (rank.number == 1) must(ncclSend(rank.from, kCount, ncclFloat32, 2, comm, rank.stream));
    if (rank.number == 2) must(ncclRecv(rank.to, kCount, ncclFloat32, 1, comm, rank.stream));
  }
  finish(rank, comm);
}

void stuck_kernel(Rank& rank) {
  get_stuck(rank, after_three_steps(rank));
}

void stuck_after_all_to_all(Rank& rank) {
  ncclComm_t comm = after_three_steps(rank);
  all_to_all(rank, comm);
  exchange_with_all(rank, comm);
  rank.wait();
  get_stuck(rank, comm);
}

void stuck_after_a_message(Rank& rank) {
  ncclComm_t comm = after_three_steps(rank);
  must(ncclGroupStart());
  must(ncclSend(rank.from, 16, ncclFloat32, (rank.number + 1) % kRanks, comm, rank.stream));
  must(ncclRecv(rank.to, 16, ncclFloat32, (rank.number + kRanks - 1) % kRanks, comm, rank.stream));
  must(ncclGroupEnd());
  rank.wait();
  get_stuck(rank, comm);
}

void stuck_after_a_replay(Rank& rank) {
  ncclComm_t comm = after_three_steps(rank);
  cudaGraphExec_t graph = capture_all_reduce(rank, comm);
  all_reduce(rank, comm);
  for (int i = 0; i < 4; ++i) must(cudaGraphLaunch(graph, rank.stream));
  rank.wait();
  get_stuck(rank, comm);
}

void has_other_settings(Rank& rank) {
  if (rank.number == 1) setenv("NCCL_PROTO", "LL", 1);
  finish(rank, after_three_steps(rank));
}

void drives_two_gpus(Rank& rank) {
  if (rank.number != 0) return;
  const ncclUniqueId id = rank.next_id();
  std::array<ncclComm_t, 2> comms{};
  must(ncclGroupStart());
  for (int place = 0; place < 2; ++place) must(ncclCommInitRank(&comms.at(place), 2, id, place));
  must(ncclGroupEnd());
  for (ncclComm_t comm : comms) must(ncclCommDestroy(comm));
}

}  // namespace

#define NAMED(scenario) std::pair<std::string_view, Scenario>(#scenario, scenario)

Scenario find_scenario(std::string_view name) {
  for (const auto& [its_name, scenario] :
       {NAMED(every_operation),         NAMED(non_blocking),          NAMED(pauses_after_a_broadcast),
        NAMED(replays_a_graph),         NAMED(aborts_and_recovers),   NAMED(never_joins),
        NAMED(skips_a_split),           NAMED(skips_the_first),       NAMED(skips_a_later_one),
        NAMED(is_given_up_on),          NAMED(gathers_instead),       NAMED(takes_the_maximum),
        NAMED(swaps_two_communicators), NAMED(does_not_send),         NAMED(stuck_kernel),
        NAMED(stuck_after_all_to_all),  NAMED(stuck_after_a_message), NAMED(stuck_after_a_replay),
        NAMED(has_other_settings),      NAMED(drives_two_gpus)}) {
    if (its_name == name) return scenario;
  }
  return nullptr;
}
