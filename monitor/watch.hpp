#pragma once

#include "analyzer/read/run_file.hpp"
#include "monitor/announcer.hpp"
#include "monitor/exchange/exchange.hpp"
#include "monitor/follower.hpp"
#include "monitor/gpu/gpu_watch.hpp"
#include "monitor/inspect/inspector.hpp"
#include "monitor/recorder.hpp"
#include "monitor/schedule.hpp"
#include "monitor/unseen_wait.hpp"

namespace doctor {

// Keeps the evidence, the analysis and the files of one run current. It never changes the job.
class Watch {
 public:
  Watch(const std::filesystem::path& rings, DumpFolder& folder, Duration stall_timeout, Launch launch);

  // Drains the rings and, when it is due, analyzes, saves and announces.
  void tick();
  void note_interrupt();
  void put_off_analysis() { awake_since_ = last_tick_; }
  // These start and end the child process that asks NVML and RAS.
  void watch_gpus(const std::string& ras_address) { gpus_.emplace(ras_address); }
  void leave_gpus();

  // Meets any other monitors that have the same folder. `aborts` is --on-hang abort.
  void join_others(bool aborts);

  // Whether the latest analysis shows a hang that --on-hang abort should end.
  [[nodiscard]] bool hopeless() const { return !shared() && !hopeless_jobs(evidence_, report_).empty(); }
  // Whether the job has other monitors. One of them all then reports, and gives the orders.
  [[nodiscard]] bool shared() const { return exchange_ && exchange_->shared(); }
  [[nodiscard]] Board::Order order() const { return exchange_ ? exchange_->order() : Board::Order::watch; }
  // Keeps the evidence as it is now, so that what we are about to do to the job is not part of it.
  void freeze();
  // A stopped rank that we continue, so that it can be ended, may get a little further first.
  void freeze_if_held_by_a_stop();
  // Saves the last of the evidence.
  void finish(int exit_status);
  // Whether other monitors no longer need us.
  [[nodiscard]] bool may_exit();
  // Saves and prints the last report, unless that is another monitor's to do.
  void conclude(bool in_haste);

  [[nodiscard]] RunView view() const { return {evidence_, report_, launch_, rings_, folder_.out()}; }
  // The whole job's, or null while that is another monitor's to make.
  [[nodiscard]] const Report* report_of_job() const {
    return exchange_ && shared() ? exchange_->report() : &report_;
  }
  // The findings that have been printed, by any of the job's monitors.
  [[nodiscard]] std::set<std::string> told() const {
    return exchange_ && shared() ? exchange_->told() : announcer_.told();
  }
  // Those of them that an earlier reporter had also passed on, before it left.
  [[nodiscard]] std::set<std::string> handed_over() const {
    return exchange_ ? exchange_->handed_over() : std::set<std::string>();
  }
  [[nodiscard]] bool saw_ranks() const { return !evidence_.ranks.empty(); }
  // Once the evidence is frozen, a death is never collected, and would wake us for ever.
  [[nodiscard]] std::vector<int> death_descriptors() const {
    return evidence_.run.over() ? std::vector<int>() : recorder_.death_descriptors();
  }

 private:
  [[nodiscard]] bool is_stopping(Time now) const;
  void watch_ranks(Time now);
  void exchange(Time now);
  // Returns whether there is a new inspection.
  bool inspect(Time now);
  void analyze_now();
  void announce(Time now);
  void save_launch();
  void save_run();
  void save_report();

  DumpFolder& folder_;
  std::filesystem::path rings_;
  Launch launch_;
  std::optional<std::uintmax_t> saved_ledger_size_;
  RunFile run_;
  Evidence evidence_;
  Recorder recorder_;
  Inspector inspector_;
  std::optional<GpuWatch> gpus_;
  std::optional<Exchange> exchange_;
  Announcer announcer_;
  UnseenWait unseen_wait_;
  Report report_;
  std::string saved_findings_;
  std::string saved_run_;
  Schedule schedule_;
  Time last_tick_;
  Time last_save_{};
  Time awake_since_{};
};

}  // namespace doctor
