// `replay --break`: where each rank is to be held, and the holding. tracer/breakpoint.hpp is the ranks' side.
#pragma once

#include "monitor/follower.hpp"
#include "repro/replay/course.hpp"

namespace doctor {

class Breakpoints {
 public:
  // `first_step` is where the replay will start. Throws UnusableInput if there is no operation to stop at.
  Breakpoints(const Course& recorded, std::uint64_t first_step);

  // The value of NCCL_DOCTOR_BREAK.
  [[nodiscard]] const std::string& variable() const { return variable_; }
  // Whether the ranks have come to their breakpoints, and have not been let go.
  [[nodiscard]] bool holding() const { return announced_ && !released_; }

  Follower::Order follow(const RunView& run, const Course& replay);

 private:
  void announce(const RunView& run, const Job& job, const std::set<int>& held) const;
  bool asked_to_go_on();

  const Course& recorded_;
  std::map<int, const Operation*> operations_;  // by rank
  std::string variable_;
  bool announced_ = false;
  bool released_ = false;
  bool input_ended_ = false;
};

}  // namespace doctor
