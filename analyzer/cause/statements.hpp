// The loops and conditions on one side's way to its operation, and what their text tells.
#pragma once

#include <span>

#include "analyzer/routine.hpp"

namespace doctor {

// Ranks that went the same way, and one of them to judge by. Its operation is null if it has left the job.
struct Path {
  std::vector<int> ranks;
  Suspect one;
};

// The user's, innermost first.
std::span<const Frame> frames_of(const Path& path);

struct Statement {
  std::string file;
  SourceLine::Block block;
  bool is_guard = false;  // the line is not inside it, but comes after it

  [[nodiscard]] bool is_loop() const;
  [[nodiscard]] bool tests_the_rank() const;
  // As `if not is_main_process(): return` does.
  [[nodiscard]] bool admits_rank_0_alone() const;
  // It tests only the size of the job, its command line and the like.
  [[nodiscard]] bool is_alike_on_every_rank() const;
  // As `if step % 100 == 0` does.
  [[nodiscard]] bool only_counts_steps() const;
  [[nodiscard]] std::string quoted() const;
};

// One side, as seen from the other. It leaves out what both sides are in, and what cannot have parted them.
// Each list has the outermost first.
struct View {
  const Path& own;
  const Path& other;
  bool in_sight = false;          // the source is known of both sides' lines in the function where they part
  bool shares_a_loop = false;     // in that function
  std::vector<Frame> calls;       // from that function inward
  std::vector<Statement> beside;  // in that function, around this side's line
  std::vector<Statement> within;  // in the functions that it calls from there
  std::optional<Statement> comprehension;  // the innermost of those calls that is made from one
  std::vector<Statement> guards;           // in any of those
};

View view_of(const Path& own, const Path& other, const Sources& sources);

}  // namespace doctor
