#include "monitor/exchange/reporter.hpp"

#include <fmt/format.h>

#include "analyzer/thresholds.hpp"
#include "monitor/clock.hpp"
#include "monitor/colour.hpp"
#include "monitor/say.hpp"

namespace doctor {
namespace {

using namespace std::chrono_literals;

constexpr Duration kBeat = 500ms;

// Apart from these, the board waits for its next beat.
auto urgent_part(const Board& board) {
  return std::tuple(board.office, board.order, board.request, board.stall, board.told);
}

}  // namespace

Reporter::Reporter(const SharedFolder& shared, DumpFolder& folder, int term, Board board,
                   Duration stall_timeout, std::int64_t started)
    : shared_(shared),
      folder_(folder),
      term_(term),
      board_(std::move(board)),
      announcer_(board_.told),
      inquiry_(shared, board_, stall_timeout, started),
      frozen_at_(monotonic_now()) {}

bool Reporter::is_busy() const {
  return step_.valid() && step_.wait_for(0s) != std::future_status::ready;
}

void Reporter::tick(Inquiry::Circumstances circumstances, Duration clock_offset, Time now) {
  const auto before = urgent_part(board_);
  if (step_.valid() && !is_busy()) take(step_.get(), now);
  if (now >= next_beat_ || urgent_part(board_) != before) write_board(clock_offset);
  if (!step_.valid() && now >= next_step_ && board_.office != Board::Office::concluded)
    step_ = std::async(std::launch::async, &Inquiry::step, &inquiry_, circumstances);
}

void Reporter::take(Inquiry::Progress progress, Time now) {
  using enum Board::Order;
  progress_ = std::move(progress);
  next_step_ = now + progress_.pause;
  if (progress_.folder_is_slow && has_company() && !std::exchange(said_slow_, true))
    say("the shared folder is slow, so a report may come late. No host is blamed for that.");
  board_.job_size = progress_.job_size;
  board_.has_every_rank = progress_.has_every_rank;
  board_.request = progress_.request;
  board_.silent = progress_.silent;
  board_.office = progress_.all_ended && has_company() ? Board::Office::concluding : Board::Office::held;
  if (board_.order <= look) board_.order = progress_.looking ? look : watch;
  if (board_.order == watch) board_.inspect.clear();
  // Every host freezes before any ends its ranks, or the errors that this causes would be in the evidence.
  if (board_.order == freeze && (progress_.all_frozen || now - frozen_at_ >= silence_limit(board_.job_size)))
    board_.order = end;
  if (!progress_.examination) return;
  publish(progress_.examination->job_is_replaced, now);
  if (!latest_ || !latest_->ends_a_job) return;
  // An order that has come to be for others too, as when a requeued job hangs in its turn, begins again.
  if (board_.order <= look || board_.addressees != latest_->addressees) {
    board_.addressees = latest_->addressees;
    board_.order = freeze;
    frozen_at_ = now;
  }
}

void Reporter::publish(bool in_haste, Time now) {
  // A round may have taken so long that another has taken over.
  if (shared_.present_term() != term_) return;
  latest_ = progress_.examination;
  const Examination& examination = *latest_;
  const Report& report = examination.report;
  board_.stall = examination.stall;
  board_.inspect = examination.inspect;
  report_is_saved_ =
      report_is_saved_ || !report.findings.empty() || !board_.told.empty() || examination.is_last;
  if (report_is_saved_) folder_.replace(folder_.out() / "report.json", examination.json);
  if (examination.is_last) board_.office = Board::Office::concluded;

  if (announcer_.has_told(report) && (examination.is_last || in_haste)) {
    if (examination.is_last) {
      say(fmt::format("the job has ended. As reported before: {} See nccl-doctor analyze {}",
                      report.findings[0].headline, shell_path(folder_.out())));
    }
  } else if (examination.is_last || (in_haste && report.verdict == Verdict::faulty)) {
    print_report(STDERR_FILENO, last_report_text(report, folder_.out()));
    announcer_.note_told(report);
  } else {
    print_report(STDERR_FILENO, announcer_.news(report, folder_.out(), now));
  }
  board_.told = announcer_.told();
}

void Reporter::write_board(Duration clock_offset) {
  ++board_.beat;
  const Time now = monotonic_now();
  board_.time = now + clock_offset;
  shared_.write_board(term_, board_);
  next_beat_ = now + kBeat;
}

void Reporter::leave_in_haste(Inquiry::Circumstances circumstances, Duration clock_offset) {
  if (step_.valid()) take(step_.get(), monotonic_now());
  if (board_.office != Board::Office::concluded) {
    circumstances.must_look = true;
    progress_ = inquiry_.step(circumstances);
    board_.office = has_company() ? Board::Office::resigned : Board::Office::concluded;
    if (progress_.examination) publish(true, monotonic_now());
  }
  write_board(clock_offset);
}

bool Reporter::resign(Duration clock_offset) {
  if (step_.valid()) take(step_.get(), monotonic_now());
  if (board_.office != Board::Office::concluded)
    board_.office = has_company() ? Board::Office::resigned : Board::Office::concluded;
  write_board(clock_offset);
  return board_.office == Board::Office::resigned &&
         inquiry_.step({.own_job_ended = true, .may_lack_ranks = true}).all_ended;
}

}  // namespace doctor
