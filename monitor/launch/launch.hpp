// launch.json: how a run was started, as far as that is safe to keep. The analyzer never reads it.
#pragma once

#include "monitor/gpu/layers.hpp"
#include "monitor/launch/secrets.hpp"
#include "monitor/launch/seeds.hpp"

namespace doctor {

struct Launch {
  std::vector<std::string> command;  // with its secrets withheld
  std::string folder;
  std::string version;    // ours
  Variables environment;  // the allow-listed part
  Variables files;        // digests of those that the command names
  bool portable = false;
  GpuOptions gpu;
  std::vector<Seed> seeds;
};

// Of a command that this process is about to start.
Launch describe_launch(const std::vector<std::string>& command);

// Whether a variable is recorded and says how to run, rather than what this machine has and where.
bool travels(const std::string& variable);

std::string encode_launch(const Launch& launch);
// Throws std::runtime_error, saying what is wrong with it.
Launch read_launch(const std::filesystem::path& path);

}  // namespace doctor
