#include "analyzer/hindsight.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/erase.hpp>
#include <ranges>

#include "analyzer/cause/quotes.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

constexpr std::array kOfCommunication{Symptom::timeout, Symptom::lost_peer, Symptom::network_error,
                                      Symptom::mismatch};

bool has_dump(const Rank* rank) {
  return rank != nullptr && rank->identity.tracer == "flight_recorder";
}

bool has_dumps(const Job& job) {
  return std::ranges::any_of(job.ranks | std::views::values, has_dump);
}

bool told_of_a_timeout(const Job& job) {
  return std::ranges::any_of(job.ranks | std::views::values, [](const Rank* rank) {
    return find_remark(*rank, "told_of_a_timeout") != nullptr;
  });
}

// A recorder learns of an operation's end a moment late.
bool may_have_just_finished(const Situation& situation) {
  return find_line(situation, Symptom::timeout) == nullptr && !told_of_a_timeout(situation.job) &&
         std::ranges::all_of(situation.waits, [&](const auto& held) {
           return std::ranges::any_of(situation.job.parties_of(held.first, *main_wait(held.second).operation),
                                      [&](int party) { return !situation.waits.contains(party); });
         });
}

// An exit status alone does not tell a rank that failed from one that timed out unheard.
Fate fate_of(const Rank& rank, const RunFacts& run) {
  if (rank.exception) return Fate::crashed;
  const auto shows = [&](Symptom symptom) { return find_line(rank.logged, symptom) != nullptr; };
  if (std::ranges::any_of(kOfCommunication, shows)) return Fate::gave_up;
  const bool cancelled = find_line(run.logged, Symptom::cancelled) != nullptr && !rank.oom_killed;
  if (shows(Symptom::killed) && !cancelled) return Fate::crashed;
  if (!rank.ended) return Fate::alive;
  return rank.exit_code == 0 ? Fate::finished : Fate::ended;
}

std::string what_to_collect(const Situation& situation) {
  if (find_line(situation.run.logged, Symptom::folded) != nullptr)
    return "Run again with RAY_DEDUP_LOGS=0, or give the workers' own logs from "
           "/tmp/ray/session_latest/logs.";
  if (has_dumps(situation.job))
    return "Give every rank's dump together with the job's log, or run the job under `nccl-doctor run`.";
  return "Give the output of every node and rank, with any Flight Recorder dumps. For the next run, set "
         "TORCH_NCCL_DUMP_ON_TIMEOUT=1 and TORCH_NCCL_TRACE_BUFFER_SIZE=2000, or use `nccl-doctor run`.";
}

void note_gaps_in_dumps(const Job& job, bool explained, Report& report) {
  std::vector<int> without;
  bool pending = false;
  bool doubtful = false;
  for (int number = 0; number < job.size; ++number) {
    const Rank* rank = job.rank(number);
    if (!has_dump(rank)) without.push_back(number);
    pending = pending || (rank != nullptr && !rank->open.empty());
    doubtful = doubtful || (rank != nullptr && find_remark(*rank, "completion_unrecorded") != nullptr);
  }
  if (!without.empty()) report.gaps.push_back(fmt::format("There is no dump of {}.", name_ranks(without)));
  if (explained) return;
  if (doubtful) {
    report.gaps.emplace_back(
        "No rank diverged, but these dumps of Gloo's have no sends or receives, and do not tell a collective "
        "that timed out from one that finished. Add the job's log.");
  } else if (pending) {
    report.gaps.emplace_back("Some operations had not finished, and the dumps do not show what held them.");
  } else if (std::ranges::all_of(job.ranks | std::views::values,
                                 [](const Rank* rank) { return rank->issued.empty(); })) {
    report.gaps.emplace_back("The dumps record no operation. Set TORCH_NCCL_TRACE_BUFFER_SIZE=2000.");
  } else {
    report.notes.emplace_back("When the dumps were taken, every operation in them had finished.");
  }
}

}  // namespace

const LogLine* find_line(const std::vector<LogLine>& lines, Symptom symptom) {
  const auto found = std::ranges::find(lines, symptom, &LogLine::symptom);
  return found != lines.end() ? &*found : nullptr;
}

const LogLine* find_line(const Situation& situation, Symptom symptom) {
  const LogLine* line = find_line(situation.run.logged, symptom);
  for (const Rank* rank : situation.job.ranks | std::views::values) {
    if (line == nullptr) line = find_line(rank->logged, symptom);
  }
  return line;
}

Fates fates_in_hindsight(const Job& job, const RunFacts& run) {
  Fates fates;
  for (const auto& [number, rank] : job.ranks) fates.of_rank[number] = fate_of(*rank, run);
  return fates;
}

bool shows_failure(const Situation& situation) {
  const auto shows = [&](Symptom symptom) { return find_line(situation, symptom) != nullptr; };
  return has_dumps(situation.job) || told_of_a_timeout(situation.job) ||
         std::ranges::any_of(kOfCommunication, shows) || shows(Symptom::stuck_watchdog);
}

Finding cannot_tell(const Situation& situation, FindingKind kind, std::string headline, std::string summary) {
  Finding finding{.kind = kind,
                  .severity = Severity::warning,
                  .headline = std::move(headline),
                  .summary = std::move(summary),
                  .advice = what_to_collect(situation),
                  .key = "unknown"};
  std::ranges::copy(situation.waits | std::views::keys, std::back_inserter(finding.waiting_ranks));
  add_waiting_sides(situation, finding.waiting_ranks, finding);
  return finding;
}

void fit_to_hindsight(const Situation& situation, Finding& finding) {
  if (finding.kind == FindingKind::transport_stall && finding.pattern.empty() &&
      may_have_just_finished(situation)) {
    finding = cannot_tell(situation, FindingKind::missing_rank,
                          "The evidence does not show whether the job was stuck.",
                          "What is pending here has finished on other ranks, as it would if the dumps were "
                          "taken just as it ended.");
  }
  // How far a dead rank had got is seldom known, so no wait is known to be for it.
  if (finding.kind == FindingKind::rank_died && finding.waiting_ranks.empty()) {
    std::ranges::set_difference(situation.waits | std::views::keys, finding.culprit_ranks,
                                std::back_inserter(finding.waiting_ranks));
    add_waiting_sides(situation, finding.waiting_ranks, finding);
  }
  finding.step = finding.blocked_step = std::nullopt;
  boost::erase_all(finding.headline, " at step 0");
  finding.next_command.clear();
  finding.blocked_for = {};
  bool ended = false;
  for (const auto& [number, rank] : situation.job.ranks) {
    finding.blocked_for = std::max(finding.blocked_for, rank->timed_out_after);
    ended = ended || situation.fates.of(number) != Fate::alive;
  }
  if (finding.effect == Effect::wrong_data) return;
  const bool hung = finding.blocked_for > Duration{} || !ended;
  const bool died = finding.kind == FindingKind::rank_died || !hung;
  finding.effect = died                                     ? Effect::crash
                   : finding.certainty == Certainty::proven ? Effect::hang
                                                            : Effect::stall;
  if (finding.kind == FindingKind::transport_stall && finding.pattern.empty())
    finding.summary +=
        " Roots, reductions and splits are not recorded, and a difference in those looks the same.";
}

void note_gaps_in_hindsight(const Situation& situation, Report& report) {
  const bool explained = !report.findings.empty();
  const LogLine* clean = find_line(situation.run.logged, Symptom::clean_exit);
  if (has_dumps(situation.job)) note_gaps_in_dumps(situation.job, explained || clean != nullptr, report);
  if (explained) return;
  if (told_of_a_timeout(situation.job)) {
    report.gaps.push_back(
        "A collective timed out, and nothing shows which. The counts in a dump signal are only the default "
        "group's. " +
        what_to_collect(situation));
    return;
  }
  for (const Symptom symptom : {Symptom::cancelled, Symptom::failed, Symptom::killed, Symptom::terminated}) {
    const LogLine* line = find_line(situation, symptom);
    if (line == nullptr) continue;
    const bool stopped = symptom == Symptom::cancelled || symptom == Symptom::terminated;
    report.gaps.push_back(
        fmt::format("{} {}",
                    stopped ? "The job was stopped from outside, and no rank had reported a fault."
                            : "A process failed, and the log does not show why. The one that a launcher "
                              "names is often a victim.",
                    what_to_collect(situation)));
    report.notes.push_back(quote(*line));
    return;
  }
  if (clean != nullptr) {
    report.notes.insert(report.notes.end(),
                        {"The log shows no fault, and the job ended normally:", quote(*clean)});
  } else if (!has_dumps(situation.job)) {
    report.gaps.push_back(situation.run.ras_queries.size() == 1
                              ? "One answer of ncclras cannot show a hang, as the counts of a running job "
                                "differ. Give two, a minute apart."
                              : "The log shows no fault, and does not show that the job ended normally. " +
                                    what_to_collect(situation));
  }
}

}  // namespace doctor
