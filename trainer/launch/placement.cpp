#include "trainer/launch/placement.hpp"

#include <array>
#include <boost/lexical_cast/try_lexical_convert.hpp>
#include <cstdlib>

#include "trainer/plan/refusal.hpp"

namespace doctor::train {
namespace {

struct Launcher {
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
  std::array<const char*, 2> job;
};

// The innermost first: srun often starts torchrun or mpirun. A batch script also has SLURM_PROCID, but
// only srun gives the step's size.
constexpr std::array kLaunchers{
    Launcher{"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", {"", ""}},
    Launcher{"OMPI_COMM_WORLD_RANK",
             "OMPI_COMM_WORLD_SIZE",
             "OMPI_COMM_WORLD_LOCAL_RANK",
             "OMPI_COMM_WORLD_LOCAL_SIZE",
             {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
    Launcher{"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    Launcher{"SLURM_PROCID",
             "SLURM_STEP_NUM_TASKS",
             "SLURM_LOCALID",
             "SLURM_NTASKS_PER_NODE",
             {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
};

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

int number(const char* name, int otherwise) {
  const std::string text = variable(name);
  if (!text.empty() && (!boost::conversion::try_lexical_convert(text, otherwise) || otherwise < 0))
    throw Refusal("{} is '{}', which is not a whole number", name, text);
  return otherwise;
}

// MPI and Slurm name no address, but they start every rank in one folder, which the hosts share.
void find_meeting_place(const Launcher& launcher, Placement& placement) {
  placement.address = variable("MASTER_ADDR");
  if (!placement.address.empty()) {
    placement.port = number("MASTER_PORT", 29500);
    if (placement.port > 65535) throw Refusal("MASTER_PORT {} is not a port", placement.port);
    placement.launcher_has_store = variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
    placement.job = std::to_string(placement.port);
    return;
  }
  placement.job = variable(launcher.job[0]) + '.' + variable(launcher.job[1]);
  if (placement.job == "." && placement.size > 1)
    throw Refusal("{} is set, so also set MASTER_ADDR to rank 0's host, or give --nproc", launcher.rank);
  placement.file = fmt::format(".train-rendezvous-{:x}",
                               std::hash<std::string>{}(placement.job + variable("SLURM_RESTART_COUNT")));
}

}  // namespace

std::optional<Placement> placement_from_launcher() {
  for (const Launcher& launcher : kLaunchers) {
    if (variable(launcher.rank).empty() || variable(launcher.size).empty()) continue;
    Placement placement{.rank = number(launcher.rank, 0),
                        .size = number(launcher.size, 1),
                        .local_rank = number(launcher.local_rank, number("SLURM_LOCALID", 0)),
                        .local_size = std::max(number(launcher.local_size, 1), 1),
                        .attempt = number("TORCHELASTIC_RESTART_COUNT", 0)};
    if (placement.rank >= placement.size) throw Refusal("{} is not below {}", launcher.rank, launcher.size);
    if (variable("SLURM_STEP_NUM_NODES") == "1" && variable(launcher.local_size).empty())
      placement.local_size = placement.size;
    placement.will_restart = number("TORCHELASTIC_MAX_RESTARTS", 0) > placement.attempt;
    find_meeting_place(launcher, placement);
    return placement;
  }
  return std::nullopt;
}

}  // namespace doctor::train
