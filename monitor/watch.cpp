#include "monitor/watch.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analyzer/analyze.hpp"
#include "analyzer/fate.hpp"
#include "analyzer/read/dump.hpp"
#include "analyzer/report/json.hpp"
#include "analyzer/report/text.hpp"
#include "monitor/sources.hpp"

namespace doctor {
namespace {

using namespace std::chrono_literals;

constexpr Duration kSaveInterval = 1s;
constexpr Duration kBusyInterval = 1s;
constexpr Duration kQuietInterval = 100ms;
constexpr int kAnalysisShare = 100;  // analysis takes at most about one part in this many of a core
constexpr Duration kAbortProvenAfter = 3s;
// A rank on its way out may be saving its state, and the job will end by itself once it has gone.
constexpr Duration kAbortDyingAfter = 15s;
// A gap this long between ticks means that we were suspended, perhaps with the job, which now looks stalled.
constexpr Duration kSuspended = 5s;
constexpr Duration kTimeToResume = 3s;

Time monotonic_now() {
  return Time(ring::now());
}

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
      run_{.started = std::chrono::system_clock::now().time_since_epoch() / 1ms, .rings = rings},
      evidence_{.run = {.stall_timeout = stall_timeout, .monitored = true}},
      recorder_(rings, folder, evidence_.ranks),
      inspector_(rings),
      last_tick_(monotonic_now()) {
  save_launch();
  save_run();
}

bool Watch::analysis_due(Time now) const {
  if (now < awake_since_ + kTimeToResume) return false;
  if (unanalyzed_records_ >= kHistory / 2) return true;
  const bool someone_is_quiet = std::ranges::any_of(evidence_.ranks, [](const Rank& rank) {
    return !rank.ended && rank.unchanged_for >= kQuietInterval / 2;
  });
  const Duration affordable = std::clamp(analysis_cost_ * kAnalysisShare, kQuietInterval, kBusyInterval);
  return now - last_analysis_ >= (someone_is_quiet ? affordable : kBusyInterval);
}

void Watch::tick() {
  if (evidence_.run.aborted) return;
  const Time now = monotonic_now();
  if (now - std::exchange(last_tick_, now) >= kSuspended) awake_since_ = now;
  const Recorder::Changes changes = recorder_.drain(now.count());
  unanalyzed_records_ += changes.most_records;
  // What the others do after a death says nothing about the stall before it.
  if (changes.process_ended) inspector_.cancel();
  const bool inspected = inspect(now);
  const bool gpu_news = gpus_ && gpus_->tick(evidence_, now) && now >= awake_since_ + kTimeToResume;
  const bool analyzed = changes.process_ended || inspected || gpu_news || analysis_due(now);
  if (analyzed) analyze_now();

  const std::string gist = analyzed ? gist_of(report_) : saved_findings_;
  if (gist != saved_findings_ || now - last_save_ >= kSaveInterval) {
    last_save_ = now;
    recorder_.save(false);
    save_launch();
    const bool open =
        std::ranges::any_of(report_.findings, [](const Finding& finding) { return !finding.resolved; });
    if (open || gist != saved_findings_) save_run();
    if (!gist.empty() || gist != saved_findings_) save_report();
    saved_findings_ = gist;
  }
  if (analyzed) write_all(STDERR_FILENO, announcer_.news(report_, folder_.out(), now));
  last_tick_ = monotonic_now();
}

bool Watch::inspect(Time now) {
  if (now < awake_since_ + kTimeToResume) return false;
  const std::vector<Inspected> results = inspector_.tick(evidence_, report_, now);
  for (const auto& [index, inspection] : results) recorder_.add_inspection(index, inspection);
  return !results.empty();
}

void Watch::analyze_now() {
  last_analysis_ = monotonic_now();
  const std::vector<Finding> earlier = std::move(report_.findings);
  report_ = analyze(evidence_, earlier);
  if (read_sources(report_, run_.started, evidence_.run.sources)) report_ = analyze(evidence_, earlier);
  analysis_cost_ = monotonic_now() - last_analysis_;
  unanalyzed_records_ = 0;
}

void Watch::note_interrupt() {
  inspector_.cancel();
  // A second Ctrl-C belongs to the first.
  const Time now = monotonic_now();
  if (!evidence_.run.interrupted || now - *evidence_.run.interrupted > 30s) evidence_.run.interrupted = now;
  save_run();
}

void Watch::leave_gpus() {
  if (gpus_) gpus_->finish(evidence_.run);
  gpus_.reset();
}

bool Watch::hopeless() const {
  const bool dying = std::ranges::any_of(evidence_.ranks, is_exiting);
  return std::ranges::any_of(report_.findings, [&](const Finding& finding) {
    if (finding.resolved) return false;
    if (finding.effect == Effect::hang)
      return finding.blocked_for >=
             (finding.kind == FindingKind::rank_died && dying ? kAbortDyingAfter : kAbortProvenAfter);
    return finding.effect == Effect::stall && finding.blocked_for >= evidence_.run.stall_timeout;
  });
}

void Watch::freeze() {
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
  if (!evidence_.run.aborted && std::ranges::any_of(report_.findings, is_a_stop)) freeze();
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
  save_report();
  write_all(STDERR_FILENO,
            (report_.verdict == Verdict::faulty ? "\n" : "") + report_text(report_, folder_.out()));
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
  folder_.replace(folder_.dump() / kRunFileName, encode_run_file(run_));
}

void Watch::save_report() {
  folder_.replace(folder_.out() / "report.json", report_json(report_, folder_.out()));
}

}  // namespace doctor
