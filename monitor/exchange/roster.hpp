// What the reporter knows of every monitor from its summary alone.
#pragma once

#include <map>

#include "monitor/exchange/messages.hpp"

namespace doctor {

// How much the signs call for a look at the traces.
enum class Worry : std::uint8_t {
  none,
  oddity,  // the job goes on, but hosts disagree or one is slow
  wait,
  grave,
};

class Roster {
 public:
  struct Member {
    Summary summary;
    std::string text;
    Time heard{};  // when we saw its summary change
    bool silent = false;

    [[nodiscard]] bool is_at_work() const { return !silent && summary.stage < Summary::Stage::ended; }
  };

  // `silent` are known to be so until their summaries change.
  explicit Roster(std::set<std::string> silent = {}) : known_silent_(std::move(silent)) {}

  void hear(const std::string& name, const std::string& text, Time now);
  // Silence counts only from here: while we are being delayed, it may be the folder's.
  void note_delay(Time now) { attentive_since_ = std::max(attentive_since_, now); }
  // Marks the monitors that were silent at `began`, the start of the latest reading of the summaries.
  // Returns whether a monitor is overdue, and excused because the folder is slow.
  bool judge_silence(Time began);

  // Not those that have left.
  [[nodiscard]] const std::map<std::string, Member>& members() const { return members_; }
  [[nodiscard]] int job_size() const;
  [[nodiscard]] bool has_every_rank() const;
  // Whether those that came late are a whole job, and all the others have gone, as after a requeue.
  [[nodiscard]] bool has_been_replaced() const;
  [[nodiscard]] Worry worry(Duration long_wait) const;
  // If it goes on. Only a wait that is already half as long counts.
  [[nodiscard]] std::optional<Time> when_a_wait_reaches(Duration length) const;

 private:
  [[nodiscard]] bool all_held_apart() const;
  [[nodiscard]] bool hosts_disagree() const;

  std::map<std::string, Member> members_;
  std::set<std::string> known_silent_;
  Time attentive_since_{};
  Time others_delayed_{};
};

}  // namespace doctor
