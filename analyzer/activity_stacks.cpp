#include "analyzer/activity_stacks.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/activity_cause.hpp"
#include "analyzer/frames.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

constexpr std::size_t kMaxFrames = 10;
constexpr std::size_t kMaxStacksOfRank = 6;

// The user's frames, and of the library code below them the two ends: what was called, and where it is.
std::vector<Frame> trim_python(std::span<const Frame> frames, const std::string& torch_folder) {
  std::vector<Frame> callees;
  std::vector<Frame> users;
  for (const Frame& frame : frames) {
    if (is_users(frame, torch_folder)) {
      if (users.empty() || users.back() != frame) users.push_back(frame);
    } else if (users.empty() && !is_tracers(frame) && !frame.file.ends_with("c10d_logger.py")) {
      callees.push_back(frame);
    }
  }
  if (!users.empty() && callees.size() > 2) callees.erase(callees.begin() + 1, callees.end() - 1);
  callees.insert(callees.end(), users.begin(), users.end());
  callees.resize(std::min(callees.size(), kMaxFrames));
  return callees;
}

bool is_evaluation(const Frame& frame) {
  return frame.function.starts_with("_PyEval_EvalFrame");
}

bool is_plumbing(const Frame& frame) {
  for (const char* start : {"_Py", "PyObject_", "PyEval_Eval", "PyRun_", "Py_", "pybind11::", "cfunction_",
                            "method_vectorcall", "ffi_", "std::_", "c10::impl::", "__libc_start", "_start"}) {
    if (frame.function.starts_with(start)) return true;
  }
  return frame.function.empty();
}

// The Python stack says better what lies outside the innermost Python call, and how the interpreter came to
// block. What the interpreter is busy with, such as a regular expression, it does not say.
std::vector<Frame> trim_native(const InspectedThread& thread) {
  const bool shows_interpreter = thread.python.empty() || thread.state == ThreadState::running;
  std::vector<Frame> kept;
  for (const Frame& frame : thread.native) {
    if (is_evaluation(frame) || kept.size() == kMaxFrames) break;
    if (is_interpreters(frame) && !shows_interpreter) continue;
    if (!is_plumbing(frame) && (kept.empty() || kept.back() != frame)) kept.push_back(frame);
  }
  return kept;
}

SharedStack stack_of_thread(const Rank& rank, const Activity& activity) {
  // One sample of a running interpreter is arbitrary, and would keep equal ranks apart.
  const bool arbitrary = activity.thread->moved && activity.thread->state == ThreadState::running;
  return {{rank.number()},
          activity.role,
          activity.state,
          trim_python(activity.python, rank.identity.torch_folder),
          arbitrary ? std::vector<Frame>{} : trim_native(*activity.thread)};
}

void merge(SharedStack stack, std::vector<SharedStack>& stacks) {
  if (stack.python.empty() && stack.native.empty()) return;
  const auto same = std::ranges::find_if(stacks, [&](const SharedStack& other) {
    return std::tie(other.thread, other.state, other.python, other.native) ==
           std::tie(stack.thread, stack.state, stack.python, stack.native);
  });
  if (same == stacks.end()) return stacks.push_back(std::move(stack));
  if (same->ranks.back() != stack.ranks[0]) same->ranks.push_back(stack.ranks[0]);
}

}  // namespace

void add_stacks(const Situation& situation, const std::vector<int>& suspects, Finding& finding) {
  std::vector<int> ranks = suspects;
  std::ranges::copy_if(finding.waiting_ranks, std::back_inserter(ranks), [&](int number) {
    return fresh_inspection(situation.job.rank(number)) != nullptr &&
           std::ranges::count(suspects, number) == 0;
  });
  bool denied = false;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    const Rank* rank = situation.job.rank(ranks[i]);
    const std::vector<Activity> activities = activities_of(rank);
    if (activities.empty()) continue;
    const Activity& main = activities[0];
    const std::size_t most = finding.stacks.size() + kMaxStacksOfRank;
    SharedStack first = stack_of_thread(*rank, main);
    // To the kernel, a wait for a collective is a lock or a socket like any other.
    if (const auto waits = situation.waits.find(ranks[i]);
        waits != situation.waits.end() && main.doing != Doing::stopped) {
      const Operation& op = *main_wait(waits->second).operation;
      const Group* group = situation.job.group(op.group);
      const bool joins = op.kind == OpKind::create_group && group != nullptr && group->is_world();
      first.state = fmt::format("waiting in {}", joins ? "init_process_group" : name_of(op.kind));
    }
    merge(std::move(first), finding.stacks);
    if (i >= suspects.size()) continue;
    denied = denied || rank->inspection->ptrace_denied;
    for (const Activity& other : std::span(activities).subspan(1)) {
      const bool matters = other.process == main.process || is_awaited_child(activities, other);
      if (matters && !other.idle && finding.stacks.size() < most)
        merge(stack_of_thread(*rank, other), finding.stacks);
    }
  }
  if (denied) finding.summary += " There are no native stacks, as ptrace is not permitted here.";
}

}  // namespace doctor
