#include "repro/replay/replay.hpp"

#include <fmt/format.h>

#include "analyzer/read/dump.hpp"
#include "analyzer/thresholds.hpp"
#include "monitor/dump_folder.hpp"
#include "monitor/say.hpp"
#include "monitor/supervise.hpp"
#include "repro/replay/breakpoints.hpp"
#include "repro/replay/result.hpp"

namespace doctor {
namespace {

namespace fs = std::filesystem;

class Replayer : public Follower {
 public:
  Replayer(const Course& recorded, Breakpoints* breakpoints)
      : recorded_(recorded), comparison_(recorded), breakpoints_(breakpoints) {}

  [[nodiscard]] const std::optional<ReplayResult>& result() const { return result_; }

  Order follow(const RunView& run) override {
    const Course replay(run.evidence, run.report, run.launch);
    comparison_.catch_up(replay);
    if (comparison_.parting() && !std::exchange(told_of_parting_, true))
      say(parting_sentence(*comparison_.parting()).replace(0, 1, "t"));
    if (got_past(recorded_, replay) && !std::exchange(told_of_passing_, true))
      say(fmt::format("the job has got past step {}, and runs on to its end.",
                      failing_step(recorded_).value_or(0)));
    const Order order = breakpoints_ != nullptr ? breakpoints_->follow(run, replay) : Order::watch;
    return order == Order::watch && has_shown_enough(replay) ? Order::end : order;
  }

  void conclude(const RunView& run) override {
    // A file that the job writes, such as a log, is none of its inputs.
    Launch launch = run.launch;
    std::erase_if(launch.files, [&](const auto& file) {
      std::error_code ignored;
      return fs::last_write_time(file.first, ignored) >= began_;
    });
    const Course replay(run.evidence, run.report, launch);
    comparison_.catch_up(replay);
    result_ =
        judge_replay(recorded_, replay, comparison_, breakpoints_ != nullptr && breakpoints_->holding());
    write_all(STDERR_FILENO, result_text(*result_));
    try {
      if (!run.out.empty()) replace_file(run.out / kReplayFileName, result_json(*result_));
    } catch (const std::system_error& error) {
      say(fmt::format("cannot save {}", error.what()));
    }
  }

 private:
  // A stall may be a checkpoint, so it must last as long as the recorded one did. A crash ends by itself.
  [[nodiscard]] bool has_shown_enough(const Course& replay) const {
    if (!same_fault(recorded_, replay)) return caught_up(recorded_, replay);
    const Finding& fault = *replay.fault;
    if (fault.effect == Effect::stall)
      return recorded_.fault->effect == Effect::stall && fault.blocked_for >= recorded_.fault->blocked_for;
    return fault.effect == Effect::wrong_data ||
           (fault.effect == Effect::hang && fault.kind != FindingKind::rank_died &&
            fault.blocked_for >= 2 * kSecondLook);
  }

  const Course& recorded_;
  Comparison comparison_;
  Breakpoints* breakpoints_;
  fs::file_time_type began_ = fs::file_time_type::clock::now();
  std::optional<ReplayResult> result_;
  bool told_of_parting_ = false;
  bool told_of_passing_ = false;
};

// A byte at a time, as the rest of the input is the job's.
bool user_agrees() {
  write_all(STDERR_FILENO, "Run it? [y/N] ");
  std::string answer;
  for (char c = 0; answer.size() < 80 && read(STDIN_FILENO, &c, 1) == 1 && c != '\n';) {
    if (std::isspace(static_cast<unsigned char>(c)) == 0) answer += static_cast<char>(std::tolower(c));
  }
  if (isatty(STDIN_FILENO) == 0) write_all(STDERR_FILENO, "\n");
  return answer == "y" || answer == "yes";
}

// The evidence goes where the user is, wherever the job runs.
fs::path move_to(const fs::path& folder, const fs::path& out) {
  if (fs::equivalent(folder, ".")) return out;
  fs::path whole = fs::absolute(out.empty() ? new_run_folder() : out);
  fs::current_path(folder);
  setenv("PWD", folder.c_str(), 1);
  return whole;
}

}  // namespace

bool replay(const Course& recorded, const ReplayOptions& options) {
  const Setup setup = set_up_replay(recorded, options);
  std::optional<Breakpoints> breakpoints;
  if (options.breaking) breakpoints.emplace(recorded, setup.first_step);
  write_all(STDERR_FILENO, setup_text(recorded, setup));
  if (!options.confirmed && !user_agrees())
    throw UnusableInput("nothing was run. --yes runs it without asking");

  for (const auto& [name, value] : setup.variables) setenv(name.c_str(), value.c_str(), 1);
  if (breakpoints) setenv("NCCL_DOCTOR_BREAK", breakpoints->variable().c_str(), 1);
  Replayer replayer(recorded, breakpoints ? &*breakpoints : nullptr);
  supervise({.command = setup.command,
             .out = move_to(setup.folder, options.out),
             .stall_timeout = options.stall_timeout.value_or(recorded.evidence.run.stall_timeout),
             .abort_on_hang = true,
             .portable = recorded.launch.portable,
             .gpu = recorded.launch.gpu,
             .seeds = setup.seeds,
             .follower = &replayer});
  if (!replayer.result()) throw UnusableInput("the job did not run, so there is nothing to compare");
  return replayer.result()->reproduced();
}

}  // namespace doctor
