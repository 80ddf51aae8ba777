// How one seed's run went, and the table of them all.
#pragma once

#include <filesystem>

#include "analyzer/finding.hpp"

namespace doctor {

struct Trial {
  std::uint32_t seed = 0;
  Verdict verdict = Verdict::inconclusive;
  std::optional<Finding> fault;
  std::string gap;  // why it is inconclusive
  bool traced = false;
  bool seed_took_effect = true;  // as far as the evidence shows
  std::filesystem::path evidence;
  std::filesystem::path log;
};

// From the dump that the run left at `trial.evidence`, if it left one.
void read_outcome(Trial& trial, bool seed_is_in_command);

// "healthy", or the fault's headline.
std::string outcome_line(const Trial& trial);

// Both put the earliest failure first.
std::string sweep_table(std::vector<Trial> trials);
std::string sweep_json(std::vector<Trial> trials);

}  // namespace doctor
