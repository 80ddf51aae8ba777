#include "analyzer/analyze.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <span>

#include "analyzer/cause/clues.hpp"
#include "analyzer/cause/ddp_reducer.hpp"
#include "analyzer/cause/deepspeed.hpp"
#include "analyzer/cause/handled.hpp"
#include "analyzer/cause/quotes.hpp"
#include "analyzer/cause/retry.hpp"
#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/hindsight.hpp"
#include "analyzer/thresholds.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

constexpr std::size_t kMaxResolved = 20;

struct Diagnosis {
  std::vector<Finding> (*find)(const Situation&);
  bool on_devices = false;  // it is given the waits that devices report, which it does not take for proof
};

// In order of cause. The first that finds why the job is blocked or dead explains the rest, whose
// findings would name its victims.
constexpr std::array kDiagnoses{
    Diagnosis{diagnose_duplicate_rank},
    Diagnosis{diagnose_collective_mismatch},
    Diagnosis{diagnose_group_conflict},
    Diagnosis{diagnose_silent_host, true},
    Diagnosis{diagnose_rank_died},
    Diagnosis{diagnose_stuck_gpu, true},
    Diagnosis{diagnose_deadlock, true},
    Diagnosis{diagnose_missing_rank, true},
    Diagnosis{diagnose_transport_stall, true},
    Diagnosis{diagnose_wait_for_silent_host, true},
};

// For dumps and logs. They cannot tell an operation that holds a rank from one that runs beside it, so a
// rank that holds the others up goes before a cycle.
constexpr std::array kDiagnosesInHindsight{
    Diagnosis{diagnose_collective_mismatch}, Diagnosis{diagnose_reported_mismatch},
    Diagnosis{diagnose_rank_died},           Diagnosis{diagnose_fallen_behind},
    Diagnosis{diagnose_ras_queries},         Diagnosis{diagnose_reported_fault},
    Diagnosis{diagnose_silent_rank},         Diagnosis{diagnose_deadlock},
    Diagnosis{diagnose_out_of_step},         Diagnosis{diagnose_transport_stall},
    Diagnosis{diagnose_unplaced_waits},
};

void add_hosts(const Job& job, Finding& finding) {
  if (!job.spans_monitors() || finding.pattern == "silent_host") return;
  const std::vector<int>& ranks =
      finding.kind == FindingKind::transport_stall ? finding.waiting_ranks : finding.culprit_ranks;
  if (const std::string hosts = name_hosts(job, ranks); !hosts.empty())
    finding.summary += fmt::format(" {} on {}.", ranks_that(ranks, "ran"), hosts);
}

// For a job that goes on. Beside another fault, what these would find is most likely its effect.
constexpr std::array kSilentDiagnoses{diagnose_no_learning, diagnose_replica_drift, diagnose_straggler};

std::vector<Finding> diagnose(const Situation& situation) {
  std::vector<Finding> findings;
  const Situation finer = situation.on_devices();
  using Diagnoses = std::span<const Diagnosis>;
  for (const auto& [find, on_devices] :
       situation.job.in_hindsight ? Diagnoses(kDiagnosesInHindsight) : Diagnoses(kDiagnoses)) {
    std::ranges::move(find(on_devices ? finer : situation), std::back_inserter(findings));
    if (const auto halting = std::ranges::find_if(findings, halts_job, &Finding::effect);
        halting != findings.end()) {
      explain_by_reducer(situation.job, *halting);
      explain_by_deepspeed(situation.job, *halting);
      explain_by_a_handler(situation.job, *halting);
      add_clues(situation, *halting);
      break;
    }
  }
  for (const auto diagnosis : kSilentDiagnoses) {
    if (findings.empty() && !situation.job.in_hindsight) findings = diagnosis(situation);
  }
  for (Finding& finding : findings) {
    if (situation.job.in_hindsight) fit_to_hindsight(situation, finding);
    quote_log(situation, finding);
    add_hosts(situation.job, finding);
    finding.retry = judge_retry(situation, finding);
  }
  return findings;
}

// A slow job is still a healthy one.
bool is_open_fault(const Finding& finding) {
  return !finding.resolved && finding.effect != Effect::slowdown;
}

void summarize_ranks(const Job& job, int index, Report& report) {
  for (int number = 0; number < job.size; ++number) {
    RankSummary& summary =
        report.ranks.emplace_back(RankSummary{.job = index, .rank = number, .state = "not seen"});
    const Rank* rank = job.rank(number);
    if (rank == nullptr) continue;
    summary.identity = rank->identity;
    summary.state = describe_process(*rank);
    if (const auto version = rank->device.settings.find("nccl"); version != rank->device.settings.end())
      summary.nccl = version->second;
    summary.steps = rank->steps;
    summary.lost_records = rank->lost_records;
    summary.operations = operations_of(*rank);
  }
}

void note_gaps(const Situation& situation, Report& report) {
  const auto note = [&](std::vector<std::string>& notes, std::string_view text, auto applies) {
    std::vector<int> ranks;
    for (int number = 0; number < situation.job.size; ++number) {
      if (applies(situation.job.rank(number))) ranks.push_back(number);
    }
    if (!ranks.empty()) notes.push_back(fmt::format(fmt::runtime(text), name_ranks(ranks)));
  };
  note(report.gaps, "No process was traced for {}.", [](const Rank* rank) { return rank == nullptr; });
  note(report.gaps, "No collective was traced on {}, which did not call init_process_group.",
       [](const Rank* rank) { return rank != nullptr && !rank->identity.joined(); });
  note(report.gaps, "The evidence of {} stops early.", [](const Rank* rank) {
    return rank != nullptr && !rank->current && !rank->silent &&
           (rank->flags & process_flag::kRingDamaged) == 0;
  });
  note(report.gaps, "Something in the job overwrote the ring of {}, and nothing is known of it since.",
       [](const Rank* rank) { return rank != nullptr && (rank->flags & process_flag::kRingDamaged) != 0; });
  note(report.gaps, "The monitor of {} has gone silent.",
       [](const Rank* rank) { return rank != nullptr && rank->silent; });
  note(report.gaps, "The process of {} drives several GPUs of one communicator, which is not traced.",
       [](const Rank* rank) { return rank != nullptr && (rank->flags & process_flag::kSeveralRanks) != 0; });
  note(report.gaps, "Some operations of {} were not traced.", [](const Rank* rank) {
    return rank != nullptr &&
           ((rank->flags & (process_flag::kCatalogFull | process_flag::kOperationMissed)) != 0 ||
            std::ranges::any_of(rank->history, [](const Operation& op) {
              return op.position == kNoPosition && is_collective(op.kind);
            }));
  });
  note(report.gaps, "There has been no sign of progress from {}, and what it waits for cannot be seen.",
       [&](const Rank* rank) {
         if (rank == nullptr || situation.fates.of(rank->number()) != Fate::alive || rank->history.empty())
           return false;
         const Operation& last = rank->history.back();
         const bool hidden = situation.waits.contains(rank->number()) || !rank->device.captured.empty() ||
                             (last.has(op_flag::kDetached) && last.device != DeviceState::finished);
         return hidden && std::ranges::none_of(report.findings, is_open_fault) &&
                quiet_for(*rank, situation.fates) >= kStallWarning;
       });
  if (!situation.job.ranks.begin()->second->identity.one_host) {
    note(report.notes,
         "If {} ran on another host, see that host's output. Monitors that share an --out report together, "
         "and `analyze` joins their folders.",
         [](const Rank* rank) { return rank == nullptr; });
  }
  note(report.notes, "CUDA graphs hold operations of {}. Their replays are not seen.",
       [](const Rank* rank) { return rank != nullptr && !rank->device.captured.empty(); });
  note(report.notes, "Some history of {} was overwritten or not saved.",
       [](const Rank* rank) { return rank != nullptr && rank->lost_records > 0; });
}

void note_outcome(const Evidence& evidence, bool stopped_from_outside, Report& report) {
  const bool explained = std::ranges::any_of(report.findings, is_open_fault);
  if (explained && stopped_from_outside && report.findings[0].effect == Effect::stall)
    report.notes.emplace_back(
        "The job was stopped from outside during this wait, which might yet have ended.");
  if (explained || evidence.run.exit_status.value_or(stopped_from_outside ? 1 : 0) == 0) return;
  report.gaps.push_back(stopped_from_outside || evidence.run.interrupted
                            ? "The job was stopped from outside. No traced rank had diverged by then."
                            : fmt::format("The command exited with status {}, and no rank was seen at fault.",
                                          *evidence.run.exit_status));
}

void note_no_ranks(const RunFacts& run, Report& report) {
  const bool cut_short = run.interrupted || run.exit_status.value_or(0) != 0;
  if (cut_short) {
    report.gaps.push_back(
        run.interrupted
            ? "The command was stopped from outside before any rank was traced."
            : fmt::format("The command exited with status {} before any rank was traced.", *run.exit_status));
  }
  report.gaps.push_back(fmt::format(
      "{} no process called torch.distributed.init_process_group from a Python (3.10 or later) that reads "
      "PYTHONPATH, and none was seen to create an NCCL communicator. Or there was no room to record them: "
      "`nccl-doctor check` tells.",
      cut_short ? "If it did start ranks, then" : "The job was not traced:"));
}

// Collectives that pair with the wrong ones make the copies drift, well before anything blocks.
void put_down_to_a_cause(const std::vector<Finding>& findings, Finding& drift) {
  const bool follows = std::ranges::any_of(findings, [&](const Finding& cause) {
    return cause.job == drift.job && halts_job(cause.effect) && !cause.diff.rows.empty() &&
           cause.step < cause.blocked_step && cause.step <= drift.step.value_or(0) + 1;
  });
  if (follows && drift.kind == FindingKind::replica_drift)
    drift.advice = "This most likely follows from the divergence above. Distrust checkpoints from after it.";
}

// Adds to `findings` those of the earlier ones that still deserve a place.
void remember(const std::vector<Finding>& earlier, const RunFacts& run, std::vector<Finding>& findings) {
  std::vector<Finding> kept;
  for (Finding old : earlier) {
    const auto same = std::ranges::find_if(
        findings, [&](const Finding& now) { return now.job == old.job && now.key == old.key; });
    if (old.effect == Effect::wrong_data && old.certainty == Certainty::proven) {
      put_down_to_a_cause(findings, old);
      if (same == findings.end()) kept.push_back(old);
      if (same != findings.end() && old.step < same->step && !old.resolved && !same->resolved) *same = old;
      continue;
    }
    // A stall that gave way to another finding was an early view of it, and did not end.
    const bool superseded = !old.resolved && std::ranges::any_of(findings, [&](const Finding& now) {
      return now.job == old.job && (halts_job(now.effect) || !halts_job(old.effect));
    });
    if (same != findings.end() || superseded || old.certainty == Certainty::proven) continue;
    // An operation failed, and the job caught the error.
    if (!old.resolved && old.effect == Effect::crash && old.kind == FindingKind::transport_stall) continue;
    // A launcher continues a stopped rank so that it can be ended, and it may get a little further first.
    old.resolved = old.resolved || old.pattern != "stopped" || !(run.interrupted || run.aborted);
    if (kept.size() < kMaxResolved) kept.push_back(std::move(old));
  }
  std::ranges::move(kept, std::back_inserter(findings));
}

Verdict verdict_of(const Report& report) {
  auto open = report.findings | std::views::filter(is_open_fault);
  if (std::ranges::count(open, Severity::error, &Finding::severity) > 0) return Verdict::faulty;
  return open.empty() && report.gaps.empty() ? Verdict::healthy : Verdict::inconclusive;
}

}  // namespace

std::uint64_t operations_of(const Rank& rank) {
  std::uint64_t operations = 0;
  for (const auto& [channel, issued] : rank.issued) operations += channel.peer == kAnyPeer ? 0 : issued;
  return operations;
}

Report analyze(const Evidence& evidence, const std::vector<Finding>& earlier) {
  const bool rank_alive = std::ranges::any_of(
      evidence.ranks, [](const Rank& rank) { return !rank.ended && !rank.identity.in_hindsight(); });
  Report report{.running = !evidence.run.over() && (evidence.run.monitored || rank_alive),
                .gaps = evidence.damage,
                .notes = evidence.notes,
                .sources = evidence.run.sources};
  const std::vector<Job> jobs = find_jobs(evidence);
  bool stopped_from_outside = false;
  for (int index = 0; const Job& job : jobs) {
    const Situation situation(job, evidence.run);
    for (Finding& finding : diagnose(situation)) {
      finding.job = index;
      finding.resolved = finding.resolved || (job.restarted && finding.effect != Effect::wrong_data);
      report.findings.push_back(std::move(finding));
    }
    summarize_ranks(job, index++, report);
    if (!job.restarted) (job.in_hindsight ? note_gaps_in_hindsight : note_gaps)(situation, report);
    stopped_from_outside = situation.fates.stopped_from_outside;
  }
  if (jobs.empty() && report.running) {
    report.gaps.emplace_back("The command is running, and no rank has been traced yet.");
  } else if (jobs.empty()) {
    note_no_ranks(evidence.run, report);
  }
  remember(earlier, evidence.run, report.findings);
  std::ranges::stable_sort(report.findings, {}, [](const Finding& finding) {
    return std::pair(finding.resolved, finding.severity);
  });
  if (!jobs.empty()) note_outcome(evidence, stopped_from_outside, report);
  report.verdict = verdict_of(report);
  return report;
}

}  // namespace doctor
