// What torchrun, DeepSpeed, Slurm, mpirun and job scripts say of the job's size and of how it ended.
#pragma once

#include "analyzer/read/log/facts.hpp"

namespace doctor {

class LauncherLines {
 public:
  // Returns whether the line was a launcher's.
  bool read(const Line& line, LogFacts& facts);

 private:
  // What one launcher has said so far.
  struct Launcher {
    std::string host;          // in the block of torchrun's summary that is being read
    std::optional<int> rank;   // likewise
    std::optional<int> first;  // the lowest rank of DeepSpeed's on this node
    int spawned = 0;
  };

  bool read_torchrun(const Line& line, LogFacts& facts);
  bool read_deepspeed(const Line& line, LogFacts& facts);
  Launcher& launcher_of(const Line& line, LogFacts& facts);

  std::map<std::string, Launcher> launchers_;  // by stream
};

// These may be a script's own words, so they do not make a file a job's log.
void read_stated_size(const Line& line, LogFacts& facts);
bool states_exit_status_zero(const Line& line);

bool announces_restart(const Line& line);

}  // namespace doctor
