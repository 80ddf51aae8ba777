#include <CLI/CLI.hpp>
#include <cstdlib>
#include <memory>

#include "cli/verb.hpp"
#include "monitor/supervise.hpp"

namespace doctor {
namespace {

// The job's ranks read these.
constexpr const char* kFingerprints = "NCCL_DOCTOR_FINGERPRINTS";
constexpr const char* kSeeds = "NCCL_DOCTOR_SEEDS";

struct RunFlags {
  std::vector<std::string> command;
  std::string out;
  std::string on_hang = "report";
  std::string tracer = "auto";
  std::string fingerprints = "on";
  std::string seeds = "on";
  GpuOptions gpu;
  double stall_timeout = std::chrono::duration<double>(RunFacts{}.stall_timeout).count();
};

int run(const RunFlags& flags) {
  for (const auto& [name, value] :
       {std::pair(kFingerprints, flags.fingerprints), std::pair(kSeeds, flags.seeds)}) {
    if (value == "off") {
      setenv(name, "off", 1);
    } else {
      unsetenv(name);
    }
  }
  return supervise({
      .command = flags.command,
      .out = flags.out,
      .stall_timeout = stall_timeout_of(flags.stall_timeout),
      .abort_on_hang = flags.on_hang == "abort",
      .portable = flags.tracer == "portable",
      .gpu = flags.gpu,
  });
}

}  // namespace

Verb add_run(CLI::App& app, std::span<char*> words) {
  auto flags = std::make_shared<RunFlags>();
  CLI::App* verb = app.add_subcommand("run", "Run a job, and report a fault while the job is still stuck");
  verb->add_option("--out", flags->out, "Where to save the evidence (default: a new folder under dumps/)")
      ->type_name("DIR");
  verb->add_option("--on-hang", flags->on_hang, "Only report a hang, or also end the job, with status 124")
      ->check(CLI::IsMember({"report", "abort"}))
      ->capture_default_str();
  verb->add_option("--stall-timeout", flags->stall_timeout, "When a suspected stall becomes an error")
      ->type_name("SECONDS")
      ->capture_default_str();
  verb->add_option("--tracer", flags->tracer, "The portable tracer is slower, and compiles nothing")
      ->check(CLI::IsMember({"auto", "portable"}))
      ->capture_default_str();
  verb->add_option("--fingerprints", flags->fingerprints,
                   "Sample the parameters, to find drift and missing gradients")
      ->check(CLI::IsMember({"on", "off"}))
      ->envname(kFingerprints)
      ->capture_default_str();
  verb->add_option("--record-seeds", flags->seeds,
                   "Record the seeds of Python, NumPy and PyTorch, for replay")
      ->check(CLI::IsMember({"on", "off"}))
      ->envname(kSeeds)
      ->capture_default_str();
  verb->add_option("--nccl", flags->gpu.nccl, "Trace NCCL itself; auto does where there is an NVIDIA driver")
      ->check(CLI::IsMember({"auto", "on", "off"}))
      ->envname("NCCL_DOCTOR_NCCL")
      ->capture_default_str();
  verb->add_option("--gpu-progress", flags->gpu.progress, "How to see operations start and finish on the GPU")
      ->check(CLI::IsMember({"markers", "kernels", "off"}))
      ->envname("NCCL_DOCTOR_GPU_PROGRESS")
      ->capture_default_str();
  verb->add_flag("--cupti", flags->gpu.cupti, "Also record each thread's CUDA call and the last kernels");
  const CLI::Option* command =
      verb->add_option("COMMAND", flags->command, "The job, after --. `train` is the bundled trainer")
          ->required();
  verb->positionals_at_end();
  verb->footer(
      "Examples:\n  nccl-doctor run -- torchrun --nproc-per-node 4 train.py\n"
      "  nccl-doctor run -- train --nproc 4 --bug uneven-batches");
  return {verb, exit_status::kOwnFailure, [=] {
            flags->command = as_given(*verb, command, words);
            return run(*flags);
          }};
}

}  // namespace doctor
