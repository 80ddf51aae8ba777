#include "monitor/watch.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analyzer/analyze.hpp"
#include "analyzer/read/dump.hpp"
#include "analyzer/report/json.hpp"
#include "analyzer/thresholds.hpp"
#include "monitor/clock.hpp"
#include "monitor/colour.hpp"
#include "monitor/say.hpp"
#include "monitor/sources.hpp"

namespace doctor {
namespace {

using namespace std::chrono_literals;

// A gap this long between ticks means that we were suspended, perhaps with the job, which now looks stalled.
constexpr Duration kSuspended = 5s;
constexpr Duration kTimeToResume = 3s;
// A job that is still there this long after being told to stop has taken no notice.
constexpr Duration kTimeToStop = 30s;

// Changes when the report does, apart from its timers.
std::string gist_of(const Report& report) {
  std::string gist;
  for (const Finding& finding : report.findings) {
    gist += fmt::format("{} {} {} {} {} {} {};", finding.key, finding.resolved, finding.culprit_ranks,
                        finding.waiting_ranks, static_cast<int>(finding.severity),
                        static_cast<int>(finding.certainty), static_cast<int>(finding.effect));
  }
  return gist;
}

}  // namespace

Watch::Watch(const std::filesystem::path& rings, DumpFolder& folder, Duration stall_timeout, Launch launch)
    : folder_(folder),
      rings_(rings),
      launch_(std::move(launch)),
      run_{.started = unix_now() / 1ms, .rings = rings, .clock_offset = unix_now() - monotonic_now()},
      evidence_{.run = {.stall_timeout = stall_timeout, .monitored = true}},
      recorder_(rings, folder, evidence_.ranks),
      inspector_(rings),
      last_tick_(monotonic_now()) {
  save_launch();
  save_run();
}

void Watch::join_others(bool aborts) {
  if (!folder_.dump().empty()) exchange_.emplace(folder_, evidence_.run.stall_timeout, aborts, run_.started);
}

void Watch::tick() {
  if (!evidence_.run.over()) watch_ranks(monotonic_now());
  if (exchange_) exchange(monotonic_now());
}

void Watch::exchange(Time now) {
  const bool was_shared = shared();
  exchange_->listen(evidence_, now);
  recorder_.share_job(shared() ? exchange_->job_size() : 0, shared() && order() == Board::Order::watch);
  if (order() >= Board::Order::freeze && !evidence_.run.over()) freeze();
  if (exchange_->requested() && !evidence_.run.over()) {
    // The last look may be from before a slow write.
    schedule_.note_operations(recorder_.drain(ring::now()).most_operations);
    recorder_.save_for_reporter();
    last_save_ = now;
  }
  if (exchange_->requested() || exchange_->shared_run() != run_.shared_run) save_run();
  if (was_shared && !shared() && !report_.findings.empty()) save_report();
  exchange_->speak(evidence_, report_, now);
}

void Watch::watch_ranks(Time now) {
  if (now - std::exchange(last_tick_, now) >= kSuspended) awake_since_ = now;
  const Recorder::Changes changes = recorder_.drain(now.count());
  schedule_.note_operations(changes.most_operations);
  // What the others do after a death says nothing about the stall before it.
  if (changes.process_ended) inspector_.cancel();
  const bool inspected = inspect(now);
  const bool gpu_news = gpus_ && gpus_->tick(evidence_, now);
  const bool is_awake = now >= awake_since_ + kTimeToResume;
  const bool analyzed = changes.process_ended || inspected ||
                        (is_awake && (gpu_news || schedule_.is_due(evidence_, report_, now)));
  if (analyzed) analyze_now();

  const std::string gist = analyzed ? gist_of(report_) : saved_findings_;
  if (gist != saved_findings_ || (changes.process_ended && shared()) ||
      now - last_save_ >= save_interval(shared() ? exchange_->job_size() : 0)) {
    last_save_ = now;
    recorder_.save(false);
    save_launch();
    save_run();
    if (!shared() && (!gist.empty() || gist != saved_findings_)) save_report();
    saved_findings_ = gist;
  }
  if (analyzed && !shared()) announce(now);
  last_tick_ = monotonic_now();
}

void Watch::announce(Time now) {
  print_report(STDERR_FILENO, announcer_.news(report_, folder_.out(), now));
  if (std::ranges::any_of(report_.findings, holds_job)) return;
  if (const std::string wait = unseen_wait_.news(evidence_); !wait.empty()) say(wait);
}

bool Watch::is_stopping(Time now) const {
  return evidence_.run.interrupted && now - *evidence_.run.interrupted <= kTimeToStop;
}

bool Watch::inspect(Time now) {
  if (now < awake_since_ + kTimeToResume) return false;
  // A rank's way out, with its tracebacks and saves, would take the place of what it was stuck in.
  if (is_stopping(now)) return false;
  const std::vector<Inspected> results = inspector_.collect();
  for (const auto& [index, inspection] : results) recorder_.add_inspection(index, inspection);
  if (!results.empty()) return true;
  // The inspector is a fork, which must not happen while the reporter's thread may hold a lock.
  if (exchange_ && exchange_->is_busy()) return false;
  if (shared()) {
    inspector_.start_if_due(evidence_, exchange_->stall(evidence_), now);
  } else {
    inspector_.start_if_due(evidence_, report_, now);
  }
  return false;
}

void Watch::analyze_now() {
  const Time began = monotonic_now();
  const std::vector<Finding> earlier = std::move(report_.findings);
  report_ = analyze(evidence_, earlier);
  if (read_sources(report_, run_.started, evidence_.run.sources)) report_ = analyze(evidence_, earlier);
  schedule_.note_analysis(began, monotonic_now());
}

void Watch::note_interrupt() {
  inspector_.cancel();
  // A second Ctrl-C belongs to the first.
  const Time now = monotonic_now();
  if (!is_stopping(now)) evidence_.run.interrupted = now;
  save_run();
}

void Watch::leave_gpus() {
  if (gpus_) gpus_->finish(evidence_.run);
  gpus_.reset();
}

void Watch::freeze() {
  if (evidence_.run.aborted) return;
  inspector_.cancel();
  leave_gpus();
  evidence_.run.aborted = true;
  recorder_.save(true);
  save_run();
}

void Watch::freeze_if_held_by_a_stop() {
  const auto is_a_stop = [](const Finding& finding) {
    return !finding.resolved && finding.pattern == "stopped";
  };
  const bool held = shared() ? std::ranges::count(evidence_.ranks, ProcessState::stopped, &Rank::state) > 0
                             : std::ranges::any_of(report_.findings, is_a_stop);
  if (!evidence_.run.over() && held) freeze();
}

void Watch::finish(int exit_status) {
  inspector_.cancel();
  if (!evidence_.run.aborted) {
    recorder_.drain(ring::now());
    recorder_.save(true);
  }
  evidence_.run.exit_status = exit_status;
  analyze_now();
  save_launch();
  save_run();
  tick();
}

bool Watch::may_exit() {
  return !exchange_ || exchange_->may_exit(evidence_, monotonic_now());
}

void Watch::conclude(bool in_haste) {
  if (exchange_ && in_haste) exchange_->exit_in_haste(evidence_);
  save_run();
  if (shared()) return;
  save_report();
  print_report(STDERR_FILENO, last_report_text(report_, folder_.out()));
}

void Watch::save_launch() {
  const std::uintmax_t size = rings_.empty() ? 0 : ledger_size(rings_);
  if (std::exchange(saved_ledger_size_, size) == size) return;
  if (size > 0) launch_.seeds = read_ledger(rings_);
  folder_.replace(folder_.dump() / kLaunchFileName, encode_launch(launch_));
}

void Watch::save_run() {
  run_.facts = evidence_.run;
  run_.findings = report_.findings;
  if (exchange_) exchange_->describe(run_);
  std::string text = encode_run_file(run_);
  if (text != saved_run_ && folder_.replace(folder_.dump() / kRunFileName, text))
    saved_run_ = std::move(text);
}

void Watch::save_report() {
  folder_.replace(folder_.out() / "report.json", report_json(report_, folder_.out()));
}

}  // namespace doctor
