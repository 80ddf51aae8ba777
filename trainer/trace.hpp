// Tells the tracer what it cannot see from the dispatcher: who this rank is, its groups, and where in
// a step it is. Outside `nccl-doctor run`, none of this records anything.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tracer/ring/call.hpp"
#include "trainer/launch/placement.hpp"

namespace doctor::train::trace {

// As a default argument, the caller's line.
struct Site {
  static Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE(),
                   const char* function = __builtin_FUNCTION()) {
    return {file, line, function};
  }

  const char* file = "";
  int line = 0;
  const char* function = "";
};

// Returns whether a doctor is listening.
bool join(const Placement& placement);

// Gives a call the innermost Scope's line and label.
void locate(Call& call);

// While one lasts, the rank is in this phase or module, and its operations come from this line. They
// nest across threads, as backward may run on another while the main one waits.
class Scope {
 public:
  struct Place {
    const char* phase = "";  // a literal, so that its address stands for it
    std::string_view module;
    Site site;
    std::uint32_t label = 0;
  };

  static Scope phase(const char* name, Site site = Site::here());
  static Scope module(std::string_view name, Site site = Site::here());
  // Around the issue of one collective. It labels that, and leaves the rank where it is.
  static Scope collective(std::string_view subject, Site site);

  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  using SetLabel = void (*)(std::uint32_t);

  Scope(const Place& place, SetLabel set_label);

  Place outer_;
  SetLabel set_label_;
};

// Members are `first`, `first + stride` and so on.
struct Members {
  int first = 0;
  int count = 1;
  int stride = 1;
};

// Marks this rank as creating a group, until `created` is called.
class NewGroup {
 public:
  NewGroup(const std::string& name, Members members);
  void created(const void* process_group, Backend backend) const;
  void failed() const;

 private:
  std::uint32_t entry_;
  Ticket ticket_ = 0;
};

// For one that this rank is not in. Ranks are expected to know of the same groups.
std::uint32_t note_group(const std::string& name, Members members);

void step();
void data_ran_out();
// Returns its id, for samples of it. `replicas` are the ranks that hold the same values.
std::uint32_t note_parameter(const std::string& name, std::int64_t elements, std::optional<Members> replicas,
                             bool orphan);
void remark(const std::string& topic);
// Something for a replay to compare. docs/dump-format.md lists the topics.
void note(const std::string& topic, const std::string& name, const std::string& value);

// Records the error, and exits without running destructors, which would wait for the other ranks.
[[noreturn]] void die(const std::string& message);

}  // namespace doctor::train::trace
