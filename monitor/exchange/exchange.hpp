// A monitor's part in a job that has several monitors, which were given the same --out.
//
// It joins once its own ranks turn out not to be a whole job. The first to come is the reporter, and the rest
// follow its board. If the board stops changing, or the reporter resigns, they all claim the next term and
// one wins. All these times are measured on the monitor's own clock, and only while it is itself getting on:
// after any delay of its own it starts counting again, as the folder may have held the others up too.
//
// A folder may hold the board of an earlier run that was killed. So a newcomer belongs to a run only once it
// has seen the board change, and it waits longer than that run's own members would before it starts a new
// one.
//
// A requeued job may come while the last one's monitors are still there, and so joins their run. The order to
// end that job spares it, and it begins a run of its own once they have gone.
#pragma once

#include "analyzer/read/run_file.hpp"
#include "monitor/exchange/job_clock.hpp"
#include "monitor/exchange/reporter.hpp"
#include "monitor/exchange/signs.hpp"
#include "monitor/inspect/inspector.hpp"

namespace doctor {

class Exchange {
 public:
  Exchange(DumpFolder& folder, Duration stall_timeout, bool aborts, std::int64_t started);

  // Joins or leaves, reads the board, and does the reporter's work if that is ours.
  void listen(const Evidence& evidence, Time now);
  // Writes the summary if one is due. The traces must have been saved if they were `requested`.
  void speak(const Evidence& evidence, const Report& report, Time now);

  // Whether the reporting is done through the exchange. If not, this monitor reports what it sees.
  [[nodiscard]] bool shared() const;
  // Empty until it has met another monitor.
  [[nodiscard]] std::string shared_run() const { return is_member() && had_company_ ? run_ : ""; }
  [[nodiscard]] int job_size() const { return std::max(board_.job_size, summary_.signs.job_size); }
  [[nodiscard]] bool requested() const { return is_member() && board_.request != summary_.answered; }
  [[nodiscard]] Board::Order order() const;
  // Those of our ranks that the reporter wants inspected.
  [[nodiscard]] Stall stall(const Evidence& evidence) const;
  // Null unless we are the reporter, or were the last one.
  [[nodiscard]] const Report* report() const {
    return reported_ && reported_term_ == term_ && (reporter_ || board_.office == Board::Office::concluded)
               ? &reported_->report
               : nullptr;
  }
  [[nodiscard]] const std::set<std::string>& told() const { return board_.told; }
  [[nodiscard]] const std::set<std::string>& handed_over() const { return handed_over_; }
  // Whether the reporter's thread is at work.
  [[nodiscard]] bool is_busy() const { return reporter_ && reporter_->is_busy(); }
  void describe(RunFile& run) const;

  // After our command has ended. A launcher may kill every monitor once one has exited with an error, so we
  // stay until the report is out, but only for a few seconds, as the launcher has to learn of it too.
  [[nodiscard]] bool may_exit(const Evidence& evidence, Time now);
  void exit_in_haste(const Evidence& evidence);

 private:
  [[nodiscard]] bool is_member() const { return joined_ && !run_.empty(); }
  [[nodiscard]] Inquiry::Circumstances circumstances(const Evidence& evidence, Time now) const;
  bool should_join(const Evidence& evidence, Time now);
  void leave();
  void read_board(Time now);
  void enter_run();
  [[nodiscard]] bool office_is_vacant(Time now) const;
  void claim_office(Time now);
  void learn_from_own_reporter();

  DumpFolder& folder_;
  SharedFolder shared_;
  Duration stall_timeout_;
  std::int64_t started_;
  JobClock clock_;
  SignReader sign_reader_;
  Summary summary_;

  bool usable_ = true;
  std::optional<Time> incomplete_since_;
  std::optional<Time> joined_;  // or took office
  std::string run_;             // empty until we know which run we belong to
  int term_ = 0;
  Board board_;
  std::optional<Reporter> reporter_;
  bool had_company_ = false;
  int reported_term_ = 0;
  std::shared_ptr<const Examination> reported_;
  std::set<std::string> handed_over_;  // what had been told when a reporter last left in good order

  Time last_listen_;
  Time attentive_since_{};
  Time board_changed_{};
  Time next_read_{};
  Time next_summary_{};
  std::optional<Time> ended_at_;
  int beats_since_end_ = 0;
};

}  // namespace doctor
