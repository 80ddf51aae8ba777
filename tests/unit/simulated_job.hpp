// Runs one program per rank against the simulated back end, on a simulated clock. The ranks write real
// rings, and the analyzer learns of the job only by reading those.
#pragma once

#include <deque>
#include <filesystem>

#include "analyzer/finding.hpp"
#include "tests/unit/simulated_backend.hpp"
#include "tests/unit/simulated_process.hpp"

namespace doctor::test {

using namespace std::chrono_literals;

struct JobOptions {
  std::vector<std::vector<int>> groups;  // besides the world, each with its members in rising order
  std::uint32_t capacity = 1024;
  bool device = false;      // as with NCCL: calls return at once, and only a step waits for them
  bool peers_fail = false;  // as with Gloo: waiting for a dead rank raises
  Fields identity;
  Time start = 100s;
};

// A rank that has run out of actions is still alive.
class SimulatedJob {
 public:
  explicit SimulatedJob(const std::vector<Program>& programs, JobOptions options = {});

  [[nodiscard]] int size() const { return static_cast<int>(ranks_.size()); }
  SimulatedProcess& process(int rank) { return ranks_[rank].process; }
  [[nodiscard]] Time now() const { return now_; }

  // Makes the rank's next move, if it can make one.
  bool advance(int rank);
  // Until no rank can move.
  SimulatedJob& run();
  void pass(Duration time) { now_ += time; }
  void release(int rank);
  void break_network() { backend_.broken = true; }
  // The rank's wait ends in an error, as when it times out.
  void fail(int rank);
  // The launcher ends the ranks that are left, and exits.
  void tear_down(int exit_status = 1);

  void look(int rank) { process(rank).look(now_, evidence.ranks[rank]); }
  // Analyzes the looks so far, remembering the analysis before as the monitor does.
  const Report& analyze();
  // Runs, and looks at every rank before and after that much time.
  const Report& after(Duration time);
  // The only finding of after().
  Finding finding_after(Duration time);
  void save(const std::filesystem::path& folder);

  Evidence evidence;

 private:
  struct Pending {
    const SimulatedBackend::Posted* posted;
    Ticket ticket;
  };
  struct SimulatedRank {
    SimulatedRank(int number, const Program& program, const JobOptions& options)
        : process(1000 + number, options.start, options.capacity),
          actions(program.actions.begin(), program.actions.end()) {}

    SimulatedProcess process;
    std::deque<Action> actions;
    std::vector<std::uint32_t> groups;
    std::deque<Pending> unwaited;
    std::optional<Pending> waiting;
  };

  void join(int rank);
  void issue(int rank, const Action& action);
  void begin_wait(SimulatedRank& rank, Pending pending);
  bool end_wait(int rank);
  void raise(SimulatedRank& rank, const std::string& type, int line);
  void exit(SimulatedRank& rank, int status);
  [[nodiscard]] int within(int group, int rank) const;
  ring::Moment tick(std::uint16_t thread = 1);

  JobOptions options_;
  SimulatedBackend backend_;
  std::deque<SimulatedRank> ranks_;
  Time now_;
  Report report_;
};

}  // namespace doctor::test
