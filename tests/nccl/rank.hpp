// One rank of a plain NCCL program, which is built both for a GPU and for the test doubles.
#pragma once

#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>

#ifdef DOCTOR_DOUBLE
#include "tests/nccl/double/api.hpp"
#else
#include <nccl.h>

#include "kernels/gpu.hpp"
#endif

constexpr int kRanks = 3;

// Shared by the ranks, which are forks of one process.
struct Board {
  std::array<ncclUniqueId, 4> ids;
  std::atomic<int> posted;
};

template <typename Result>
void must(Result result) {
  if (result == 0) return;
  std::fprintf(stderr, "a call failed with %d\n", static_cast<int>(result));
  std::exit(2);
}

struct Rank {
  Rank(int rank, Board& shared) : number(rank), board(shared) {
    must(cudaSetDevice(0));
    must(cudaStreamCreate(&stream));
    must(cudaMalloc(&from, 1 << 20));
    must(cudaMalloc(&to, 1 << 20));
  }

  ncclUniqueId next_id() {
    const int index = ids_taken++;
    if (number == 0) {
      must(ncclGetUniqueId(&board.ids.at(index)));
      ++board.posted;
    }
    while (board.posted <= index) usleep(1000);
    return board.ids.at(index);
  }

  ncclComm_t connect() {
    ncclComm_t comm = nullptr;
    must(ncclCommInitRank(&comm, kRanks, next_id(), number));
    return comm;
  }

  void wait() const { must(cudaStreamSynchronize(stream)); }

  [[nodiscard]] bool finishes_within(std::chrono::seconds patience) const {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (cudaStreamQuery(stream) != cudaSuccess && std::chrono::steady_clock::now() < deadline)
      usleep(1000);
    return cudaStreamQuery(stream) == cudaSuccess;
  }

  int number;
  Board& board;
  int ids_taken = 0;
  cudaStream_t stream = nullptr;
  void* from = nullptr;
  void* to = nullptr;
};

// Null if there is none of that name.
using Scenario = void (*)(Rank&);
Scenario find_scenario(std::string_view name);
