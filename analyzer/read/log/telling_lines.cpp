#include "analyzer/read/log/telling_lines.hpp"

#include <algorithm>
#include <array>

#include "analyzer/read/log/regex.hpp"
#include "analyzer/read/log/sieve.hpp"

namespace doctor {
namespace {

constexpr auto kNone = std::string_view::npos;
constexpr int kMostSizeLines = 10'000;

// Every line that any reader takes has a word of these three lists, or follows one that has.
constexpr auto kWords = std::to_array<std::string_view>({
    // PyTorch and Gloo
    "GroupNCCL",
    "WorkNCCL",
    "Watchdog",
    "watchdog",
    "mismatch between",
    "ncclUniqueId",
    "monitoredBarrier",
    "didn't join",
    "didn't finish",
    "preamble.length",
    "imed out ",
    "by peer",
    "Broken pipe",
    "Socket closed",
    "failed to listen",
    "was aborted",
    "remote process exited",
    "across cluster]",
    // Python
    "Traceback (",
    "File \"/",
    "\", line ",
    // launchers
    "closing signal",
    "exitcode",
    "Root Cause",
    "Failures:",
    "(local_rank: ",
    "worker group",
    "death signal",
    "node_rank=",
    "spawned with",
    "Killing subprocess",
    "exits with",
    "exits successfully",
    "srun: error",
    "exited on signal",
    "oom_kill",
    "oom-kill",
    "OOMKilled",
    "CANCELLED AT",
    // exits
    "xit status",
    "xit code",
    "xit_code",
    "xitCode",
    "xit Code",
    "with code",
    "with status",
    "eturn code",
    // NCCL
    ": opCount",
    " COMPLETE",
    "Got completion",
    "completed with error",
    "by remote peer",
    "Message truncated",
    "mismatch error",
    "Job summary",
    "\"nccl_version\"",
    "\"communicators\"",
});

// A training loop may print these at every step.
constexpr auto kErrorWords = std::to_array<std::string_view>({"Error: ", "Exception: "});
constexpr auto kSizeWords = std::to_array<std::string_view>(
    {"orld size", "orld_size", "orld Size", "orld-size", "ORLD_SIZE", "barrier_key:1 ", "Starting with "});

// These show a distributed job, and say nothing else.
constexpr auto kSignatures = std::to_array<std::string_view>(
    {"NCCL INFO", "NCCL WARN", "GroupNCCL.cpp:", "GroupGloo.cpp:", "] [c10d] ",
     "[rank0]:", "[rank1]:", "[Gloo] Rank", "torch/distributed/run.py:", "torch/distributed/elastic/",
     ":torch.distributed.", "] torch.distributed.", "[launch.py:"});

Sieve sieve_of_all() {
  std::vector<std::string_view> words(kWords.begin(), kWords.end());
  words.insert(words.end(), kErrorWords.begin(), kErrorWords.end());
  words.insert(words.end(), kSizeWords.begin(), kSizeWords.end());
  return Sieve(words);
}

}  // namespace

bool TellingLines::is_telling(std::string_view line) {
  static const Sieve kAlways(kWords);
  static const Sieve kErrors(kErrorWords);
  static const Sieve kSizes(kSizeWords);
  if (kAlways.find(line) != kNone) return true;
  // Outside a traceback, an error counts only if it is a rank's or the store's.
  if (kErrors.find(line) != kNone && (contains(line, "[rank") || contains(line, "imeout"))) return true;
  if (sizes_read_ == kMostSizeLines || kSizes.find(line) == kNone) return false;
  ++sizes_read_;
  return true;
}

std::string_view TellingLines::next_in(std::string_view text) {
  static const Sieve kAll = sieve_of_all();
  for (std::size_t hit = kAll.find(text); hit != kNone; hit = kAll.find(text)) {
    const std::size_t start = text.rfind('\n', hit) + 1;
    const std::size_t end = std::min(text.find('\n', hit), text.size());
    if (const std::string_view line = text.substr(start, end - start); is_telling(line)) return line;
    text.remove_prefix(end);
  }
  return text.substr(text.size());
}

bool shows_a_distributed_job(std::string_view text) {
  static const Sieve kOfAJob(kSignatures);
  return kOfAJob.find(text) != kNone;
}

}  // namespace doctor
