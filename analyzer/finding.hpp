#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzer/model.hpp"

namespace doctor {

enum class FindingKind : std::uint8_t {
  collective_mismatch,
  deadlock,
  missing_rank,
  rank_died,
  startup,
  transport_stall,
  replica_drift,
  no_learning,
  straggler,
};
enum class Severity : std::uint8_t { error, warning };
enum class Certainty : std::uint8_t { proven, suspected };
enum class Verdict : std::uint8_t { healthy, faulty, inconclusive };

// What a finding does to the job.
enum class Effect : std::uint8_t {
  hang,        // it is blocked for good
  stall,       // it is blocked, and may yet go on
  crash,       // it has ended, or is ending
  wrong_data,  // it went on
  slowdown,    // it went on, and its results are right
};

// Whether running the job again, unchanged, can get past a finding.
enum class Retry : std::uint8_t { unknown, futile, may_help };

constexpr bool halts_job(Effect effect) {
  return effect != Effect::wrong_data && effect != Effect::slowdown;
}

// Ranks that are doing the same thing, as one line of the report.
struct Side {
  std::vector<int> ranks;
  std::string doing;
  std::optional<Frame> location;
  std::optional<Frame> caller;  // the library code between that line and the operation
};

// What a culprit did around the divergence, beside one of its peers.
struct Diff {
  struct Row {
    std::string at;
    std::string own;
    std::string peers;
  };
  int rank = 0;
  int peer = 0;
  std::vector<Row> rows;
};

// A thread that is in the same place, and in the same state, on each of these ranks.
struct SharedStack {
  std::vector<int> ranks;
  std::string thread;  // "main thread", "DataLoader worker" and so on
  std::string state;
  std::vector<Frame> python;  // innermost first
  std::vector<Frame> native;  // the file is a library's, and the line 0, where there is no debug information
};

// A rank's operations, by id: where it parted from the others, and where that showed.
struct Involvement {
  std::uint64_t diverged = 0;
  std::uint64_t blocked = 0;
};

struct Finding {
  FindingKind kind = FindingKind::collective_mismatch;
  Severity severity = Severity::error;
  Certainty certainty = Certainty::suspected;
  Effect effect = Effect::stall;
  Retry retry = Retry::unknown;
  bool resolved = false;
  std::vector<int> culprit_ranks;
  std::vector<int> waiting_ranks;
  std::optional<std::uint64_t> step;
  std::optional<std::uint64_t> blocked_step;
  std::optional<Frame> location;
  std::optional<Label> label;
  std::string parameter;  // the first that is affected, if the finding is about parameters
  std::string pattern;    // the known mistake that the evidence fits, if there is one
  std::string headline;
  std::string summary;
  std::string advice;
  std::vector<std::string> clues;  // sentences that support the finding
  std::vector<Side> sides;
  std::map<int, Involvement> operations;  // by rank
  Diff diff;
  std::vector<SharedStack> stacks;
  std::vector<Frame> lines;  // of the user's source, which the finding shows or would like to judge by
  std::string next_command;  // empty if there is nothing better than a closer look at the evidence
  Duration blocked_for{};
  std::optional<Duration> cost;  // to each step, of a straggler
  int job = 0;                   // which of the run's jobs and attempts, from 0
  std::string key;               // the same while the same thing is wrong, from one analysis to the next
};

struct RankSummary {
  int job = 0;
  int rank = 0;
  std::optional<Identity> identity;  // empty if no process was seen for this rank
  std::string state;
  std::string nccl;  // its version, if the NCCL layer saw it
  std::uint64_t steps = 0;
  std::uint64_t operations = 0;
  std::uint64_t lost_records = 0;
};

struct Report {
  Verdict verdict = Verdict::inconclusive;
  bool running = false;
  std::vector<Finding> findings;  // root cause first
  std::vector<RankSummary> ranks;
  std::vector<std::string> gaps;  // why the job cannot be called healthy
  std::vector<std::string> notes;
  Sources sources;
};

}  // namespace doctor
