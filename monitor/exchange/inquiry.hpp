// The reporter's reading: every summary all the time, and every trace only while there is cause to.
//
// A look at the traces is a round. The board asks for them, each monitor saves its own and says so, and then
// they are read and analyzed just as `analyze` would. So no rank is called absent on a record older than the
// question.
#pragma once

#include <memory>

#include "monitor/exchange/roster.hpp"
#include "monitor/exchange/round_pace.hpp"
#include "monitor/exchange/shared_folder.hpp"
#include "monitor/hopeless.hpp"

namespace doctor {

// What one round has found.
struct Examination {
  Report report;
  bool ends_a_job = false;  // one is hopeless, and a monitor of it was given --on-hang abort
  Addressees addressees;    // of the order to end it
  bool is_last = false;
  bool job_is_replaced = false;  // so this is the last word on it, before a new run begins
  std::string json;
  std::string stall;
  std::vector<Board::ToInspect> inspect;
};

class Inquiry {
 public:
  // What the monitor knows as a step begins.
  struct Circumstances {
    Time attentive_since{};
    bool own_job_ended = false;
    bool may_lack_ranks = false;  // it has waited long enough for monitors that have not shown up
    bool must_look = false;       // at once, at whatever there is
  };

  struct Progress {
    int monitors = 0;
    int job_size = 0;
    bool looking = false;
    std::uint64_t request = 0;
    bool all_frozen = false;
    bool all_ended = false;
    bool has_every_rank = false;
    bool folder_is_slow = false;
    std::set<std::string> silent;
    Duration pause{};  // before the next step
    std::shared_ptr<const Examination> examination;
  };

  // `started` is in Unix milliseconds.
  Inquiry(SharedFolder folder, const Board& board, Duration stall_timeout, std::int64_t started);

  // It may take long, and uses nothing of the monitor's, so it can run on a thread of its own.
  Progress step(Circumstances circumstances);

 private:
  // Returns whether the folder is slow.
  bool read_summaries(Time attentive_since);
  [[nodiscard]] Progress progress() const;
  [[nodiscard]] Duration wait_to_announce() const;
  [[nodiscard]] Worry worry() const;
  Evidence read_traces();
  void judge_abort(const Evidence& evidence, Examination& found);
  [[nodiscard]] bool may_begin_a_new_run(const Evidence& evidence, const Report& report) const;
  std::shared_ptr<const Examination> examine(bool is_last);

  SharedFolder folder_;
  std::string run_;
  Duration stall_timeout_;
  std::int64_t started_;
  Roster roster_;
  std::optional<std::vector<Finding>> findings_;
  Sources sources_;
  Addressees addressees_;

  std::uint64_t request_;
  bool awaiting_answers_ = false;
  bool looking_ = false;
  bool last_is_due_ = false;
  RoundPace pace_;
};

}  // namespace doctor
