#include "monitor/launch/launch.hpp"

#include <zlib.h>

#include <boost/locale/encoding_utf.hpp>

#include "analyzer/read/log/regex.hpp"
#include "analyzer/read/own_json.hpp"

namespace doctor {
namespace {

namespace fs = std::filesystem;

constexpr int kLaunchFormat = 1;

bool belongs_to_machine(const std::string& variable) {
  static const Regex kNames(
      R"(^(?:PATH|LD_LIBRARY_PATH|LD_PRELOAD|VIRTUAL_ENV|CONDA_PREFIX|CUDA_HOME|CUDA_PATH|CUDA_VISIBLE_DEVICES|(?:CUDA|NCCL|PYTORCH)_VERSION|(?:NCCL|GLOO)_SOCKET_IFNAME|NCCL_IB_HCA|MASTER_ADDR|MASTER_PORT|SLURM_NNODES|SLURM_NTASKS)$)");
  return kNames.is_in(variable);
}

// Of the whole of a small file, and of the size and both ends of a large one.
std::string digest_of(const fs::path& file) {
  constexpr std::streamsize kEnd = 4 << 20;
  std::error_code error;
  const auto size = static_cast<std::streamsize>(fs::file_size(file, error));
  std::ifstream stream(file, std::ios::binary);
  std::string bytes(std::clamp<std::streamsize>(size, 0, 2 * kEnd), '\0');
  stream.read(bytes.data(), std::min(std::ssize(bytes), kEnd));
  if (size > kEnd)
    stream.seekg(kEnd - std::ssize(bytes), std::ios::end).read(&bytes[kEnd], std::ssize(bytes) - kEnd);
  return fmt::format("{} bytes, CRC {:08x}", size,
                     crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

Variables digests_of_files_in(const std::vector<std::string>& command) {
  constexpr std::size_t kMaxFiles = 32;
  Variables digests;
  for (const std::string& word : command) {
    const std::string name = word.substr(word.find('=') + 1);
    std::error_code error;
    if (digests.size() < kMaxFiles && fs::is_regular_file(name, error) && fs::file_size(name, error) > 0)
      digests[name] = digest_of(name);
  }
  return digests;
}

Launch decode_launch(const Json& json) {
  if (json.at("format") != kLaunchFormat)
    throw std::runtime_error("it is from a newer nccl-doctor; upgrade nccl-doctor");
  const Json& flags = json.at("flags");
  Launch launch{.command = json.at("command"),
                .folder = json.at("folder"),
                .version = json.at("version"),
                .environment = json.at("environment"),
                .files = json.at("files"),
                .portable = flags.at("tracer") == "portable",
                .gpu = {flags.at("nccl"), flags.at("gpu_progress"), flags.at("cupti")}};
  for (const Json& seed : json.at("seeds")) {
    launch.seeds.push_back({seed.at("process"), seed.at("how"), seed.at("generator"), seed.at("call"),
                            seed.at("value"), seed.value("replaced", "")});
    if (!launch.seeds.back().is_sound()) throw std::runtime_error("one of its seeds is damaged");
  }
  const auto is_cut = [](const std::string& word) { return word.find('\0') != std::string::npos; };
  if (launch.command.empty() || std::ranges::any_of(launch.command, is_cut))
    throw std::runtime_error("its command is damaged");
  return launch;
}

}  // namespace

bool travels(const std::string& variable) {
  static const Regex kNames(
      R"(^(?:(?:NCCL|GLOO|TORCH|PYTORCH|TORCHDYNAMO|TORCHINDUCTOR|CUDA|CUBLAS|CUDNN|OMP|MKL|OPENBLAS|ACCELERATE|FSDP|PL)_\w+|PYTHONPATH|PYTHONHASHSEED|TOKENIZERS_PARALLELISM|RANK|WORLD_SIZE|LOCAL_RANK|SEED)$)");
  const bool is_internal = variable.starts_with("NCCL_DOCTOR_") && variable != "NCCL_DOCTOR_FINGERPRINTS" &&
                           variable != "NCCL_DOCTOR_SEEDS";
  return kNames.is_in(variable) && !is_internal && !belongs_to_machine(variable) && !names_a_secret(variable);
}

Launch describe_launch(const std::vector<std::string>& command) {
  const Variables environment = own_environment();
  const Secrets secrets(command, environment);
  std::error_code error;
  Launch launch{
      .command = secrets.withhold(command), .folder = fs::current_path(error), .version = DOCTOR_VERSION};
  // JSON cannot hold such a word, and a replay must not run something else in its place.
  for (std::string& word : launch.command) {
    if (boost::locale::conv::utf_to_utf<char>(word) != word) word = "<withheld>";
  }
  for (const auto& [name, value] : environment) {
    if (travels(name) || belongs_to_machine(name)) launch.environment[name] = secrets.withhold_in_word(value);
  }
  launch.files = digests_of_files_in(launch.command);
  return launch;
}

std::string encode_launch(const Launch& launch) {
  Json seeds = Json::array();
  for (const Seed& seed : launch.seeds) {
    seeds.push_back({{"process", seed.process},
                     {"how", seed.how},
                     {"generator", seed.generator},
                     {"call", seed.call},
                     {"value", seed.value}});
    if (!seed.replaced.empty()) seeds.back()["replaced"] = seed.replaced;
  }
  return dump({{"format", kLaunchFormat},
               {"version", launch.version},
               {"command", launch.command},
               {"folder", launch.folder},
               {"flags",
                {{"tracer", launch.portable ? "portable" : "auto"},
                 {"nccl", launch.gpu.nccl},
                 {"gpu_progress", launch.gpu.progress},
                 {"cupti", launch.gpu.cupti}}},
               {"environment", launch.environment},
               {"files", launch.files},
               {"seeds", seeds}});
}

Launch read_launch(const fs::path& path) {
  try {
    return decode_launch(read_own_json(path));
  } catch (const Json::exception&) {
    throw std::runtime_error("it is not the launch file of an nccl-doctor dump");
  }
}

}  // namespace doctor
