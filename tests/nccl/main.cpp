// Runs a scenario on three ranks, which all use the first GPU.
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <string>

#include "tests/nccl/rank.hpp"

namespace {

// NCCL refuses two ranks on one GPU only if it takes them to be on one host.
void become(int rank) {
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  const std::string number = std::to_string(rank);
  setenv("NCCL_HOSTID", ("doctor-" + number).c_str(), 1);
  setenv("DOUBLE_GPU", number.c_str(), 1);
  if (std::getenv("WORLD_SIZE") != nullptr) setenv("RANK", number.c_str(), 1);
}

}  // namespace

extern "C" int run_scenario(const char* name) {
  const Scenario scenario = find_scenario(name);
  if (scenario == nullptr) return std::fprintf(stderr, "there is no scenario %s\n", name), 2;
  auto* board = static_cast<Board*>(
      mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  for (int number = 0; number < kRanks; ++number) {
    if (fork() != 0) continue;
    become(number);
    Rank rank(number, *board);
    scenario(rank);
    std::exit(0);
  }
  // As a launcher does, it ends the rest a moment after one has failed.
  int status = 0;
  while (status == 0 && wait(&status) > 0) {
  }
  if (status != 0) sleep(1);
  return status == 0 ? 0 : 1;
}

int main(int count, char** words) {
  return run_scenario(count > 1 ? words[1] : "");
}
