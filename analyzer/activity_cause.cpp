#include "analyzer/activity_cause.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <tuple>

#include "analyzer/frames.hpp"

namespace doctor {
namespace {

using enum Doing;

// The batches come in order, so one worker that never returns stops them all, and the rest fall idle.
const Activity* awaited_worker(const std::vector<Activity>& activities) {
  const auto suspicion = [](const Activity& worker) {
    return std::tuple(worker.loads_data && !worker.idle, worker.doing == stopped, worker.location.has_value(),
                      worker.doing != making_progress);
  };
  const Activity& worst = *std::ranges::max_element(activities, {}, suspicion);
  return worst.loads_data && !worst.idle ? &worst : nullptr;
}

// Nothing shows which thread a queue or a future is fed by, so we follow only where there is no choice.
// A thread that naps or waits for an event is more often a heartbeat than the producer.
const Activity* awaited_by(const std::vector<Activity>& activities) {
  const Activity& main = activities[0];
  if (main.doing == waiting_for_loader) return awaited_worker(activities);
  std::vector<const Activity*> candidates;
  for (const Activity& other : activities) {
    if (&other == &main || other.idle) continue;
    const bool sibling = other.process == main.process;
    const bool naps = other.doing == sleeping || passes_through(other.python, "/threading.py", "wait");
    const bool may_feed = other.location && !(naps && passes_through(main.python, "/queue.py"));
    if ((main.doing == waiting_for_gil && sibling && other.doing == holding_gil) ||
        (main.doing == waiting_for_thread && may_feed && !other.loads_data) ||
        (main.doing == waiting_for_child && is_awaited_child(activities, other) && !other.loads_data &&
         other.doing != waiting_for_child)) {
      candidates.push_back(&other);
    }
  }
  const auto is_placed = [](const Activity* other) { return other->location.has_value(); };
  if (std::ranges::any_of(candidates, is_placed)) std::erase_if(candidates, std::not_fn(is_placed));
  const auto same_place = [&](const Activity* other) {
    return other == candidates[0] || (other->location && other->location == candidates[0]->location);
  };
  if (candidates.empty() || !std::ranges::all_of(candidates, same_place)) return nullptr;
  const Activity* worker = candidates[0]->doing == waiting_for_loader ? awaited_worker(activities) : nullptr;
  return worker != nullptr ? worker : candidates[0];
}

// Without Python, the innermost function that is not a shared library's stands in for the user's line.
std::optional<Frame> own_native_frame(const Activity& activity) {
  const auto own = std::ranges::find_if(activity.thread->native, [](const Frame& frame) {
    const std::string name = short_path(frame.file);
    return !frame.function.empty() && !frame.function.starts_with("std::") &&
           !frame.file.starts_with("/usr/") && name.find(".so") == std::string::npos &&
           !name.starts_with('[');
  });
  const bool is_python = std::ranges::any_of(activity.thread->native, is_interpreters);
  return own != activity.thread->native.end() && !is_python ? std::optional(*own) : std::nullopt;
}

std::string state_and_place(const Activity& activity) {
  const std::optional<Frame> place = activity.location ? activity.location : own_native_frame(activity);
  if (!place) return activity.state;
  const std::string line = fmt::format("{}:{}", short_path(place->file), place->line);
  if (place->function == "<module>") return fmt::format("{} at {}", activity.state, line);
  return fmt::format("{} in {}{}", activity.state, place->function, place->line > 0 ? " (" + line + ")" : "");
}

// The advice, and the name of the pattern.
std::pair<std::string, std::string> rule_for(const Activity& activity) {
  switch (activity.doing) {
    case stopped:
      return {fmt::format("Continue the stopped process (pid {}), or detach the debugger from it.",
                          activity.process->pid),
              "stopped"};
    case holding_gil:
      return {
          "No other Python thread of that process can run until the call returns. Check what it was given, "
          "or make it release the GIL.",
          "gil_held"};
    case making_progress:
      return {
          "It may well finish by itself. If it is meant to take this long, raise the group's timeout and "
          "--stall-timeout.",
          "slow_work"};
    case spinning:
      return {
          "Check that the loop there can end with this rank's data. A long computation looks the same, and "
          "ends by itself.",
          "spinning"};
    case sleeping:
      return {
          "If it is polling, check that what it waits for can happen on this rank, and give the wait a "
          "deadline. If it is waiting for a checkpoint or an upload, this ends by itself.",
          "sleeping"};
    case blocked_on_lock:
      return {activity.loads_data
                  ? "Unless the worker has taken that lock itself, it may have been held when the worker was "
                    "forked, and is then never released. If so, create it in worker_init_fn, or pass "
                    "multiprocessing_context=\"spawn\"."
                  : "Find who should release it: another thread or process, or this thread on a path "
                    "that skipped the release.",
              "blocked_on_lock"};
    case blocked_on_io:
      return {"Check what is at the other end, and give the call a timeout.", "blocked_on_io"};
    case waiting_on_store:
      return {
          "Check that some rank sets that key before it enters the collective, and that the store's host "
          "answers.",
          "store_wait"};
    case has_returned:
      return {
          "Every rank must issue every collective before it returns. Look for an early stop, or a loop whose "
          "length differs between ranks.",
          ""};
    case waiting_for_thread:
    case waiting_for_child:
      return {"Check that what should deliver is still alive, and give the wait a timeout.", ""};
    default:
      return {};
  }
}

}  // namespace

bool is_awaited_child(const std::vector<Activity>& activities, const Activity& other) {
  const Activity& main = activities[0];
  if (other.process == main.process || !other.is_main()) return false;
  if (other.loads_data) return std::ranges::count(activities, waiting_for_loader, &Activity::doing) > 0;
  return main.doing == waiting_for_child || main.doing == waiting_for_thread;
}

std::optional<Cause> find_cause(const Rank* rank) {
  const std::vector<Activity> activities = activities_of(rank);
  if (activities.empty()) return std::nullopt;
  const Activity& main = activities[0];
  const Activity* awaited = awaited_by(activities);
  const Activity& stuck = awaited != nullptr ? *awaited : main;

  Cause cause{.state = main.state,
              .location = stuck.location ? stuck.location : main.location,
              .account = state_and_place(main)};
  if (const auto own = own_native_frame(main); !cause.location && own && own->line > 0) cause.location = own;
  std::tie(cause.advice, cause.pattern) = rule_for(stuck);
  if (awaited != nullptr) {
    cause.state = fmt::format("its {} is {}", awaited->role, awaited->state);
    cause.account += fmt::format(", and its {} is {}", awaited->role, state_and_place(*awaited));
  } else if (main.process->gil_held && main.doing != holding_gil && main.doing != waiting_for_gil) {
    cause.account += ", and one of its threads is holding the GIL";
  }
  if (stuck.loads_data && stuck.doing != making_progress) {
    cause.advice += " DataLoader(timeout=...) turns such a wait into an error.";
    cause.pattern = "stuck_data_loader";
  }
  return cause;
}

}  // namespace doctor
