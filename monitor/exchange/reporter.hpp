// The one monitor that reports for the whole job, for one term. It keeps the board, prints, and gives orders.
#pragma once

#include <future>

#include "monitor/announcer.hpp"
#include "monitor/dump_folder.hpp"
#include "monitor/exchange/inquiry.hpp"

namespace doctor {

class Reporter {
 public:
  Reporter(const SharedFolder& shared, DumpFolder& folder, int term, Board board, Duration stall_timeout,
           std::int64_t started);

  // It never waits for the inquiry. `clock_offset` turns our time into the board's.
  void tick(Inquiry::Circumstances circumstances, Duration clock_offset, Time now);
  // Prints what there is to say at this moment, and gives up the office.
  void leave_in_haste(Inquiry::Circumstances circumstances, Duration clock_offset);
  // Returns whether all the others have ended meanwhile, so that nobody is left to take over.
  bool resign(Duration clock_offset);

  [[nodiscard]] const Board& board() const { return board_; }
  [[nodiscard]] bool has_company() const { return progress_.monitors > 1; }
  [[nodiscard]] bool has_been_replaced() const { return latest_ && latest_->job_is_replaced; }
  [[nodiscard]] bool is_busy() const;
  // Null before the first round.
  [[nodiscard]] const std::shared_ptr<const Examination>& latest() const { return latest_; }

 private:
  void take(Inquiry::Progress progress, Time now);
  void publish(bool in_haste, Time now);
  void write_board(Duration clock_offset);

  const SharedFolder& shared_;
  DumpFolder& folder_;
  int term_;
  Board board_;
  Announcer announcer_;
  Inquiry inquiry_;
  Inquiry::Progress progress_;
  std::shared_ptr<const Examination> latest_;
  bool report_is_saved_ = false;
  bool said_slow_ = false;
  Time next_step_{};
  Time next_beat_{};
  Time frozen_at_{};
  std::future<Inquiry::Progress> step_;  // last, as it uses the inquiry until it is destroyed
};

}  // namespace doctor
