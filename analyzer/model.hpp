// The evidence, whatever it was read from. Plain values: readers fill them in, and analyze() reads them.
#pragma once

#include <array>
#include <chrono>
#include <compare>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tracer/ring/vocabulary.hpp"

namespace doctor {

using Duration = std::chrono::nanoseconds;
// On the monotonic clock of the host that ran the rank. read/hosts/clocks.hpp brings several hosts' together.
using Time = std::chrono::nanoseconds;

struct Frame {
  std::string file;
  int line = 0;
  std::string function;
  auto operator<=>(const Frame&) const = default;
};

// What a stack passes through. frames.cpp says how each is recognised.
using Traits = std::uint16_t;
namespace trait {
constexpr Traits kAccelerate = 1;
constexpr Traits kTransformers = 2;
constexpr Traits kLightning = 4;
constexpr Traits kDeepSpeed = 8;
constexpr Traits kFsdp = 16;
constexpr Traits kBundledTrainer = 32;
constexpr Traits kJoin = 64;
constexpr Traits kGenerating = 128;
constexpr Traits kRankZeroOnly = 256;
constexpr Traits kReplicate = 512;
constexpr Traits kInsideTrl = 1024;  // trl made the call, with no code of the user's in between
constexpr Traits kPlainNccl = 2048;  // of a rank, not a stack: it calls NCCL without torch.distributed
constexpr Traits kPipelining = 4096;
constexpr Traits kCheckpoint = 8192;  // torch.distributed.checkpoint
}  // namespace trait

struct Stack {
  std::uint64_t hash = 0;       // of every frame; the same on each rank that runs the same line the same way
  std::vector<Frame> users;     // the frames that are not a library's, innermost first
  std::optional<Frame> caller;  // the library code that made the call, if that is more than plumbing
  Traits traits = 0;
};

// A line of the user's source, and the statements that it is nested in, innermost first.
struct SourceLine {
  struct Block {
    int line = 0;
    std::string text;
    bool operator==(const Block&) const = default;
  };
  std::string text;  // empty if the file could not be read
  std::vector<Block> blocks;
  // What can turn a rank away before the line: an `if` that returns, continues or breaks, or a decorator.
  std::vector<Block> guards;
};
using Sources = std::map<std::pair<std::string, int>, SourceLine>;  // by file and line

inline const SourceLine* find_source(const Sources& sources, const Frame& frame) {
  const auto found = sources.find({frame.file, frame.line});
  return found != sources.end() && !found->second.text.empty() ? &found->second : nullptr;
}

// Where in a training step a rank is, if the job says.
struct Label {
  std::string phase;
  std::string module;  // or the tensor that is being sent; may be empty
  bool operator==(const Label&) const = default;
};

// The same on every member, and different for a group that was destroyed and created again.
using GroupKey = std::uint64_t;
constexpr GroupKey kUnknownGroup = 0;

struct Group {
  GroupKey key = kUnknownGroup;
  int world = 0;  // how many times the job had initialised its default group before
  std::string name;
  std::string description;
  std::string lane;  // the back end, for the device side of a group that has two
  std::shared_ptr<const std::vector<int>> members;  // global ranks, by rank within the group
  std::shared_ptr<const Stack> stack;
  std::optional<Time> destroyed;

  // An NCCL communicator knows only its size and this rank's place in it. Job::groups has its members.
  struct Place {
    int rank = 0;
    int size = 0;
  };
  std::optional<Place> communicator;

  [[nodiscard]] bool is_world() const { return name == "world"; }
};

constexpr int kUnknownMember = -1;
constexpr std::int32_t kUnknownPeer = -2;  // neither a log nor a Flight Recorder dump gives a root

// No GPU has confirmed these signals yet, so they may support a suspicion and never a proof.
enum class DeviceState : std::uint8_t { unknown, queued, running, finished };

struct Details {
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> send_sizes;  // bytes by member, when they are uneven
  std::vector<std::int64_t> recv_sizes;
};

struct Operation {
  std::uint64_t id = 0;  // rises in the order of issue
  GroupKey group = kUnknownGroup;
  std::uint64_t position = kNoPosition;
  std::uint64_t count = 0;
  Time issued{};
  Time ended{};
  std::shared_ptr<const Stack> stack;
  std::shared_ptr<const Label> label;
  std::shared_ptr<Details> details;
  std::int32_t peer = 0;  // within the group
  std::int32_t tag = 0;
  std::uint32_t step = 0;
  std::uint32_t queue = 0;  // on the device, if it is known
  std::uint32_t batch = 0;
  std::uint16_t thread = 0;
  OpKind kind = OpKind::unknown;
  Dtype dtype = Dtype::other;
  std::uint8_t item_size = 0;
  Reduction reduction = Reduction::none;
  std::uint8_t flags = 0;
  Outcome outcome = Outcome::unknown;
  DeviceState device = DeviceState::unknown;
  bool aborted = false;  // with its communicator, at `ended`; `device` stays as it was then

  [[nodiscard]] std::uint64_t bytes() const { return count * item_size; }
  [[nodiscard]] std::uint64_t site() const { return stack ? stack->hash : 0; }
  [[nodiscard]] bool has(std::uint8_t flag) const { return (flags & flag) != 0; }
};

struct OpenOperation {
  Operation operation;
  std::uint8_t flags = 0;
  std::uint16_t wait_thread = 0;
  Time wait_began{};

  [[nodiscard]] bool has(std::uint8_t flag) const { return (flags & flag) != 0; }
};

// A sequence within which operations are matched by position.
struct Channel {
  GroupKey group = kUnknownGroup;
  Lane lane = Lane::collective;
  std::int32_t peer = 0;
  std::int32_t tag = 0;
  auto operator<=>(const Channel&) const = default;
};

inline Channel channel_of(const Operation& op) {
  if (!is_point_to_point(op.kind)) return {op.group};
  return {op.group, op.kind == OpKind::send ? Lane::send : Lane::recv, op.peer, op.tag};
}

enum class Phase : std::uint8_t { other, data, forward, inference, backward, optimizer };

template <typename Value>
struct ByPhase {
  std::array<Value, 6> values{};
  Value& operator[](Phase phase) { return values[static_cast<std::size_t>(phase)]; }
  const Value& operator[](Phase phase) const { return values[static_cast<std::size_t>(phase)]; }
};

// What a rank did between two optimizer steps.
struct StepDigest {
  std::uint64_t step = 0;  // the number completed before it
  ByPhase<std::uint32_t> begun;
  ByPhase<Duration> busy;  // not counting waits for operations
  Duration waited{};
  std::uint64_t graph_nodes = 0;  // that autograd made, which measures the forward work
  bool a_loader_ended = false;
  bool data_ran_out = false;             // that loader is taken for the training set's
  std::shared_ptr<const Stack> forward;  // where its first forward was called, or else its first backward
};

struct ParameterSample {
  std::uint32_t update = 0;  // which of its optimizer's steps was about to be taken, from 1
  std::uint32_t step = 0;
  std::uint8_t flags = 0;
  Fingerprint fingerprint;

  [[nodiscard]] bool has(std::uint8_t flag) const { return (flags & flag) != 0; }
};

// A tensor that an optimizer updates, or this rank's shard of one.
struct Parameter {
  std::string name;
  bool orphan = false;  // it was a module's, and had been replaced by the optimizer's first step
  bool frozen = false;
  bool unknown_to_ddp = false;  // it was frozen, or not yet in the model, when DDP was built
  std::uint64_t optimizer = 0;
  std::uint64_t elements = 0;
  std::string shard;                                 // its place on its mesh
  std::string declared_by;                           // "ddp", "mesh", "local" (it has no copies) or nothing
  std::shared_ptr<const std::vector<int>> replicas;  // the ranks that are declared to hold the same values
  std::shared_ptr<const Stack> stack;                // where the optimizer was built
  std::vector<ParameterSample> samples;              // the earliest and the latest, with a gap between
};

// Something that a framework's state showed. docs/dump-format.md lists the topics.
struct Remark {
  std::string topic;
  std::string text;
  std::uint64_t step = 0;
  std::shared_ptr<const Stack> stack;
  std::shared_ptr<const Stack> raised_at;  // if it is about an exception
};

// What a line of a job's log says has happened.
enum class Symptom : std::uint8_t {
  timeout,         // it gave up waiting for others
  lost_peer,       // a connection to another process broke
  network_error,   // the network's hardware reported a failure
  mismatch,        // the back end itself saw operations that do not fit
  rendezvous,      // the job did not form
  stuck_watchdog,  // the thread that would report a timeout is stuck
  count,           // how many operations a rank had issued
  raised,          // an exception that is not about communication
  failed,          // the process ended badly
  killed,          // by SIGKILL, or by a fault such as SIGSEGV
  out_of_memory,   // the kernel killed a process
  terminated,      // by its launcher, or from outside
  cancelled,       // the scheduler ended the job
  folded,          // lines of other ranks were left out
  clean_exit,
};

struct LogLine {
  Symptom symptom = Symptom::timeout;
  std::string file;
  std::uint64_t number = 0;
  std::string text;
};

// One answer of NCCL's RAS service. Its ranks are each communicator's own.
struct RasQuery {
  struct Tally {
    int ranks = 0;
    std::set<int> named;  // a text answer names only outliers
    bool operator==(const Tally&) const = default;
  };
  struct Communicator {
    int size = 0;
    std::map<std::string, std::map<std::uint64_t, Tally>> launched;  // by collective, then by count
    std::set<int> unresponsive;
    std::set<int> dead;
    std::vector<LogLine> lines;
  };
  int ranks = 0;  // in the job
  bool anyone_dead = false;
  std::map<std::string, Communicator> communicators;  // by hash
};

struct Inspection;

struct Identity {
  int rank = -1;
  int size = 0;
  int attempt = 0;
  std::string launch;      // the launcher's port
  std::string rendezvous;  // the port or file at which it joined
  std::string host;
  std::string tracer;  // native, portable, nccl, steps, flight_recorder or log; empty until it joins a job
  std::string torch_folder;
  std::int64_t pid = 0;
  bool one_host = false;      // every rank of its job is known to be on this host
  bool will_restart = false;  // its launcher has restarts left

  // Nothing of ours watched it. hindsight.hpp says what such evidence lacks.
  [[nodiscard]] bool in_hindsight() const { return tracer == "flight_recorder" || tracer == "log"; }
  [[nodiscard]] bool joined() const {
    return tracer == "native" || tracer == "portable" || tracer == "nccl" || in_hindsight();
  }
};

struct Exception {
  Time time{};
  std::string type;
  std::string message;
  std::shared_ptr<const Stack> stack;
};

// Stored in dumps: never renumber.
enum class ProcessState : std::uint8_t { unknown, running, stopped, ended };

// What the NCCL layer and CUPTI have seen of a rank.
struct DeviceFacts {
  std::map<std::string, std::string> settings;  // docs/dump-format.md lists them; empty without that layer
  std::set<GroupKey> captured;                  // the groups that have operations in a CUDA graph
  std::vector<std::string> cuda_calls;          // one for each thread that is in one
  std::vector<std::string> last_kernels;        // newest first
};

// One process that is, or claims to be, a rank.
struct Rank {
  Identity identity;
  std::vector<Group> groups;  // in the order of creation, including those that it is not a member of
  std::map<Channel, std::uint64_t> issued;
  std::deque<Operation> history;  // the most recent operations
  std::uint64_t whole_from = 0;   // an operation id; before it, the history may have holes
  std::vector<OpenOperation> open;
  std::shared_ptr<const Label> label;  // the latest
  std::deque<StepDigest> digests;      // of the most recent whole steps, then of the one in progress
  std::map<std::uint32_t, Parameter> parameters;  // in their optimizers' order
  std::vector<Remark> remarks;
  DeviceFacts device;
  Traits traits = 0;  // of all its stacks
  std::uint64_t steps = 0;
  std::uint64_t flags = 0;
  std::uint64_t lost_records = 0;

  Time started{};
  Time last_progress{};  // the last issue, completion or step, on the host or on its device
  Time observed{};
  Duration unchanged_for{};  // between the first and the latest look that found it exactly like this
  bool current = true;       // false if its evidence stops early, so that it shows presence but not absence
  bool silent = false;       // it stops early because its monitor did, while other hosts' went on
  int monitor = 0;           // which of the run's watched it

  ProcessState state = ProcessState::unknown;
  std::optional<Time> last_seen_stopped;
  std::optional<Exception> exception;
  std::optional<Time> exit_called;
  std::optional<Time> ended;
  std::optional<int> exit_code;
  std::optional<int> signal;
  bool oom_killed = false;
  std::shared_ptr<const Inspection> inspection;  // the latest look inside the process
  std::vector<LogLine> logged;
  Duration timed_out_after{};  // as its log says

  [[nodiscard]] int number() const { return identity.rank; }
};

// Something wrong that NVML reported during the run.
struct GpuFault {
  std::string gpu;  // its UUID
  std::string what;
  bool operator==(const GpuFault&) const = default;
};

// What the monitor knows about the command as a whole.
struct RunFacts {
  Duration stall_timeout = std::chrono::seconds(300);
  std::optional<int> exit_status;
  std::optional<Time> interrupted;  // when the monitor was told to stop
  bool aborted = false;             // the monitor ended the job; the evidence is from just before
  bool monitored = false;           // the monitor is alive, so more ranks may yet start
  bool cut_short = false;           // the monitor died, and nobody has seen the job since
  Sources sources;
  std::vector<GpuFault> gpu_faults;
  std::string ras_status;       // as NCCL gave it during the latest stall
  std::vector<LogLine> logged;  // about the job, or by a rank that cannot be told
  std::vector<RasQuery> ras_queries;

  [[nodiscard]] bool over() const { return exit_status || aborted || cut_short; }
};

struct Evidence {
  std::vector<Rank> ranks;
  RunFacts run;
  std::vector<std::string> damage;  // what could not be read
  std::vector<std::string> notes;   // what was left out on purpose
};

}  // namespace doctor
