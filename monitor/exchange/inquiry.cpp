#include "monitor/exchange/inquiry.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "analyzer/analyze.hpp"
#include "analyzer/job.hpp"
#include "analyzer/read/hosts/join.hpp"
#include "analyzer/report/json.hpp"
#include "analyzer/thresholds.hpp"
#include "monitor/clock.hpp"
#include "monitor/inspect/inspector.hpp"
#include "monitor/sources.hpp"

namespace doctor {
namespace {

using namespace std::chrono_literals;

constexpr Duration kSlowRead = 1s;
constexpr Duration kShortestPause = 200ms;

}  // namespace

Inquiry::Inquiry(SharedFolder folder, const Board& board, Duration stall_timeout, std::int64_t started)
    : folder_(std::move(folder)),
      run_(board.run),
      stall_timeout_(stall_timeout),
      started_(started),
      roster_(board.silent),
      addressees_(board.addressees),
      request_(board.request) {
  // What was open when the last reporter went must be seen to its end.
  if (!board.told.empty()) pace_.look_anyway(monotonic_now());
}

bool Inquiry::read_summaries(Time attentive_since) {
  roster_.note_delay(attentive_since);
  const Time began = monotonic_now();
  Time last = began;
  folder_.read_summaries(run_, [&](const std::string& name, const std::string& text) {
    const Time now = monotonic_now();
    if (now - std::exchange(last, now) >= kSlowRead) roster_.note_delay(now);
    roster_.hear(name, text, now);
  });
  // If we cannot read our own, the fault is not the others'.
  const auto own = roster_.members().find(folder_.own_name());
  if (own != roster_.members().end() && own->second.is_at_work() &&
      began - own->second.heard >= silence_limit(roster_.job_size()) / 2) {
    roster_.note_delay(began);
  }
  return roster_.judge_silence(began);
}

Inquiry::Progress Inquiry::progress() const {
  Progress progress{.monitors = static_cast<int>(roster_.members().size()),
                    .job_size = roster_.job_size(),
                    .all_frozen = true,
                    .all_ended = true,
                    .has_every_rank = roster_.job_size() > 0 && roster_.has_every_rank()};
  for (const auto& [name, member] : roster_.members()) {
    if (member.silent) progress.silent.insert(name);
    if (!member.is_at_work()) continue;
    progress.all_ended = false;
    progress.all_frozen = progress.all_frozen && (member.summary.stage == Summary::Stage::frozen ||
                                                  !addressees_.include(name, member.summary.came_late));
  }
  return progress;
}

Duration Inquiry::wait_to_announce() const {
  return std::min<Duration>(kStallWarning, stall_timeout_);
}

Worry Inquiry::worry() const {
  if (roster_.has_been_replaced()) return Worry::grave;
  const Worry shown = roster_.worry(wait_to_announce() / 2);
  if (!findings_) return shown;
  if (std::ranges::any_of(*findings_, holds_job)) return std::max(shown, Worry::wait);
  return std::ranges::all_of(*findings_, &Finding::resolved) ? shown : std::max(shown, Worry::oddity);
}

Evidence Inquiry::read_traces() {
  std::vector<std::filesystem::path> folders;
  for (const std::string& name : roster_.members() | std::views::keys)
    folders.push_back(folder_.out() / name);
  std::vector<HostDump> dumps = read_host_dumps(folders, [&](const std::filesystem::path& folder, Dump&) {
    return roster_.members().at(folder.filename()).is_at_work();
  });
  if (!findings_) findings_ = findings_of_reporter(dumps);
  // No job is ended sooner than a monitor that asks for that would end it.
  std::pair<bool, Duration> patience;  // whether a monitor aborts, and its timeout; the greatest counts
  for (const HostDump& dump : dumps) {
    if (dump.unusable) continue;
    const bool aborts = roster_.members().at(dump.folder.filename()).summary.aborts;
    patience = std::max(patience, {aborts, dump.run.facts.stall_timeout});
  }
  if (patience.second > 0s) stall_timeout_ = patience.second;
  Evidence evidence = join_hosts(std::move(dumps));
  evidence.run.stall_timeout = stall_timeout_;
  evidence.run.sources.insert(sources_.begin(), sources_.end());
  return evidence;
}

// A monitor is spared only on a sign that it serves another job.
void Inquiry::judge_abort(const Evidence& evidence, Examination& found) {
  const std::set<int> hopeless = hopeless_jobs(evidence, found.report);
  if (hopeless.empty()) return;
  std::set<int> in_a_hopeless_job;
  std::set<int> in_a_whole_job;
  for (int index = 0; const Job& job : find_jobs(evidence)) {
    const bool is_hopeless = hopeless.contains(index++);
    if (!is_hopeless && std::ssize(job.ranks) < job.size) continue;
    for (const Rank* rank : job.ranks | std::views::values)
      (is_hopeless ? in_a_hopeless_job : in_a_whole_job).insert(rank->monitor);
  }
  for (int monitor = 0; const auto& [name, member] : roster_.members()) {
    if (!in_a_hopeless_job.contains(monitor) &&
        (member.summary.came_late || in_a_whole_job.contains(monitor))) {
      found.addressees.spared.insert(name);
    } else {
      if (member.summary.came_late) found.addressees.late_but_meant.insert(name);
      found.ends_a_job = found.ends_a_job || member.summary.aborts;
    }
    ++monitor;
  }
  if (found.ends_a_job) addressees_ = found.addressees;
}

// A new run would tell of the newcomers' hang again, and would not know whom to spare.
bool Inquiry::may_begin_a_new_run(const Evidence& evidence, const Report& report) const {
  if (!roster_.has_been_replaced()) return false;
  std::vector<bool> is_at_work;
  for (const Roster::Member& member : roster_.members() | std::views::values)
    is_at_work.push_back(member.is_at_work());
  const std::vector<Job> jobs = find_jobs(evidence);
  return std::ranges::none_of(report.findings, [&](const Finding& finding) {
    return holds_job(finding) && std::cmp_less(finding.job, jobs.size()) &&
           std::ranges::any_of(jobs[finding.job].attempts | std::views::keys,
                               [&](int monitor) { return is_at_work.at(monitor); });
  });
}

std::shared_ptr<const Examination> Inquiry::examine(bool is_last) {
  Evidence evidence = read_traces();
  Examination found{.report = analyze(evidence, *findings_), .is_last = is_last};
  if (read_sources(found.report, started_, evidence.run.sources))
    found.report = analyze(evidence, *findings_);
  findings_ = found.report.findings;
  sources_ = evidence.run.sources;
  judge_abort(evidence, found);
  found.job_is_replaced = may_begin_a_new_run(evidence, found.report);
  found.json = report_json(found.report, folder_.out());
  if (!is_last && !is_explained(found.report)) {
    // The order and the stacks have further to go than on one host, so it comes earlier.
    const Stall stall = foresee_stall(evidence, wait_to_announce() * 6 / 10);
    found.stall = stall.key;
    for (const auto& [index, suspect] : stall.targets)
      found.inspect.push_back({evidence.ranks[index].number(), suspect});
  }
  return std::make_shared<const Examination>(std::move(found));
}

Inquiry::Progress Inquiry::step(Circumstances circumstances) {
  const Time began = monotonic_now();
  const bool folder_is_slow = read_summaries(circumstances.attentive_since);
  const Time now = monotonic_now();
  Progress found = progress();
  found.folder_is_slow = folder_is_slow;
  found.all_ended = found.all_ended && circumstances.own_job_ended &&
                    (roster_.has_every_rank() || circumstances.may_lack_ranks);
  const bool answered = std::ranges::all_of(roster_.members() | std::views::values, [&](const auto& member) {
    return !member.is_at_work() || member.summary.answered == request_;
  });

  if (found.monitors < 2) {
    awaiting_answers_ = looking_ = false;
  } else if (found.all_ended || circumstances.must_look) {
    // The board first says that the last report is coming, so that the others wait for it.
    if (std::exchange(last_is_due_, true) || circumstances.must_look)
      found.examination = examine(found.all_ended);
  } else if (awaiting_answers_ && answered) {
    found.examination = examine(false);
    awaiting_answers_ = false;
    pace_.note_examination(now, monotonic_now());
  } else if (!awaiting_answers_) {
    looking_ = pace_.note_worry(worry(), now);
    const std::optional<Time> announceable = roster_.when_a_wait_reaches(wait_to_announce());
    awaiting_answers_ = looking_ && pace_.begin_if_due(announceable, now);
    request_ += awaiting_answers_ ? 1 : 0;
  }
  found.looking = looking_;
  found.request = request_;
  // Reading the summaries of a healthy job takes at most a fifth of the time.
  found.pause = looking_ || found.all_ended ? now - began : std::max(kShortestPause, 4 * (now - began));
  return found;
}

}  // namespace doctor
