#include "tracer/nccl/membership.hpp"

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <string_view>

#include "kernels/driver.hpp"
#include "tracer/entry_text.hpp"
#include "tracer/nccl/real.hpp"
#include "tracer/ring/format.hpp"
#include "tracer/ring/id_table.hpp"

namespace doctor::nccl {
namespace {

using tracer::add_entry;
using tracer::field;
using tracer::first_variable;

std::atomic<pid_t> joined_as{0};
std::atomic<bool> has_several_ranks{false};
ring::IdTable<16384> places;       // plus one, by identity
ring::IdTable<16384> occurrences;  // NCCL_COMM_ID gives every communicator the same identity

std::string in_hex(std::uint64_t number, int digits) {
  std::array<char, 17> text{};
  std::snprintf(text.data(), text.size(), "%0*lx", digits, number);
  return text.data();
}

struct Launcher {
  const char* rank;
  const char* size;
  const char* local_size;
  const char* job;
};

constexpr std::array kLaunchers{
    Launcher{"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_PORT"},
    Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "PMIX_NAMESPACE"},
    Launcher{"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "PMI_KVSNAME"},
    // A batch script has Slurm's other variables too, but is no task of a step.
    Launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE", "SLURM_STEP_ID"}};

int number_in(const char* variable) {
  return std::atoi(first_variable({variable}, "-1").c_str());
}

// A launcher that started fewer processes than there are ranks did not start the ranks.
std::string place_in_job(const Communicator& first) {
  for (const Launcher& launcher : kLaunchers) {
    const int size = number_in(launcher.size);
    if (size < first.size || number_in(launcher.rank) < 0) continue;
    return field("rank", number_in(launcher.rank)) + field("size", size) +
           field("rendezvous", first_variable({launcher.job}, "")) +
           field("one_host", number_in(launcher.local_size) == size ? 1 : 0);
  }
  return field("rank", first.rank) + field("size", first.size) +
         field("rendezvous", in_hex(first.identity, 16));
}

void join(const Communicator& first) {
  if (joined_as.exchange(getpid()) == getpid() || nccl_doctor_traces_c10d()) return;
  if (!nccl_doctor_is_open() && !nccl_doctor_open()) return;
  add_entry(EntryKind::identity, place_in_job(first) + tracer::launch_fields() + field("tracer", "nccl"));
}

// A ring is one rank's. The rest of such a process's NCCL goes unrecorded.
void refuse_several_ranks() {
  has_several_ranks = true;
  if (!nccl_doctor_traces_c10d())
    nccl_doctor_set_flags(process_flag::kSeveralRanks | process_flag::kOperationMissed);
}

std::string gpu_field() {
  const cuda::Driver& driver = cuda::Driver::get();
  int device = 0;
  std::array<unsigned char, 16> uuid{};
  if (!driver.current_device(&device) || !driver.uuid(&uuid, device)) return "";
  std::string text = "GPU";  // as NVML writes it
  for (std::size_t i = 0; i < uuid.size(); ++i)
    text += (i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "") + in_hex(uuid[i], 2);
  return field("gpu", text);
}

std::string version_fields(const void* code_in_nccl) {
  using std::to_string;
  std::string fields;
  int code = 0;
  if (auto* get = reinterpret_cast<int (*)(int*)>(find_real("ncclGetVersion", code_in_nccl))) get(&code);
  const int major = code >= 10000 ? 10000 : 1000;  // the scheme changed after 2.8
  fields += field("nccl", code == 0 ? "unknown"
                                    : to_string(code / major) + '.' + to_string(code % major / 100) + '.' +
                                          to_string(code % 100));
  if (cuda::Driver::get().version(&code))
    fields += field("cuda", to_string(code / 1000) + '.' + to_string(code % 1000 / 10));
  if (std::string driver; std::ifstream("/sys/module/nvidia/version") >> driver)
    fields += field("driver", driver);
  return fields;
}

// People attach dumps to public issues.
std::string variable_fields() {
  constexpr std::size_t kLongest = 256;
  constexpr std::array kLeftOut{"NCCL_DOCTOR_", "TOKEN", "SECRET", "PASS", "KEY", "AUTH", "CREDENTIAL"};
  std::string fields;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('='));
    const auto names = [&](const char* word) { return name.find(word) != std::string_view::npos; };
    if (name.starts_with("NCCL_") && name != text && std::ranges::none_of(kLeftOut, names))
      fields += std::string(text.substr(0, name.size() + kLongest)) + '\0';
  }
  return fields;
}

}  // namespace

bool Communicator::is_ours() const {
  return group != 0 && size > 1 && !of_c10d.load(std::memory_order_relaxed) &&
         !has_several_ranks.load(std::memory_order_relaxed);
}

void declare(Communicator& communicator, const char* name) {
  if (communicator.of_c10d) return;
  join(communicator);
  const std::uint64_t own_place = communicator.rank + 1;
  auto* place = places.find(communicator.identity, true);
  auto* occurrence = occurrences.find(communicator.identity, true);
  if (place == nullptr || occurrence == nullptr) return nccl_doctor_set_flags(process_flag::kOperationMissed);
  if (const std::uint64_t before = place->exchange(own_place); before != 0 && before != own_place)
    return refuse_several_ranks();
  communicator.group = add_entry(
      EntryKind::group, field("communicator", in_hex(communicator.identity, 16)) +
                            field("occurrence", static_cast<std::int64_t>(occurrence->fetch_add(1))) +
                            field("place", communicator.rank) + field("size", communicator.size) +
                            field("description", name != nullptr ? name : ""));
}

void declare_end(Communicator& communicator) {
  if (communicator.ended.exchange(true) || communicator.group == 0) return;
  add_entry(EntryKind::group_end,
            field("groups", communicator.group) + field("time", static_cast<std::int64_t>(ring::now())));
}

void record_settings(const void* code_in_nccl) {
  const std::string text = version_fields(code_in_nccl) + gpu_field() + variable_fields();
  const std::uint64_t key = std::hash<std::string>{}(text);
  if (nccl_doctor_lookup(key) == 0) add_entry(EntryKind::settings, text, key);
}

}  // namespace doctor::nccl
