// What a replay has shown.
#pragma once

#include "repro/replay/comparison.hpp"
#include "repro/replay/differences.hpp"

namespace doctor {

struct ReplayResult {
  // reproduced, held (at the breakpoint, and ended there), fixed, or not_reproduced
  std::string outcome = "not_reproduced";
  bool got_past = false;
  std::string headline;
  std::vector<std::string> sentences;
  std::optional<Parting> parting;
  Comparison::Agreed agreed;
  std::vector<Difference> differences;

  [[nodiscard]] bool reproduced() const { return outcome == "reproduced" || outcome == "held"; }
};

// The step that a replay must complete to have left the recorded fault behind, if its steps can show that.
std::optional<std::uint64_t> failing_step(const Course& recorded);
bool got_past(const Course& recorded, const Course& replay);
// Whether the replay has come as far as a recorded run that was stopped with nothing wrong.
bool caught_up(const Course& recorded, const Course& replay);

ReplayResult judge_replay(const Course& recorded, const Course& replay, const Comparison& comparison,
                          bool held);

std::string parting_sentence(const Parting& parting);
std::string result_text(const ReplayResult& result);
std::string result_json(const ReplayResult& result);

}  // namespace doctor
