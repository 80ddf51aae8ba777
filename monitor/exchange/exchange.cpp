#include "monitor/exchange/exchange.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "analyzer/thresholds.hpp"
#include "monitor/say.hpp"

namespace doctor {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLateTick = 1500ms;    // so long a gap between ticks means that we were held up
constexpr Duration kRanksMayGather = 1s;  // on one host
constexpr Duration kOthersMayJoin = 2s;   // after the first monitor has
constexpr Duration kNewcomerWaitsMore = 2s;
constexpr Duration kLingerPastSilence = 3s;
constexpr Duration kLongestLastReport = 2min;

std::string new_run_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

bool has_met_others(const Rank& rank) {
  return !rank.history.empty() && rank.history.front().outcome == Outcome::completed;
}

}  // namespace

Exchange::Exchange(DumpFolder& folder, Duration stall_timeout, bool aborts, std::int64_t started)
    : folder_(folder),
      shared_(folder.dump()),
      stall_timeout_(stall_timeout),
      started_(started),
      summary_{.aborts = aborts},
      last_listen_(monotonic_now()) {}

bool Exchange::shared() const {
  return joined_ && (had_company_ || (term_ > 0 && !reporter_) || last_listen_ < *joined_ + kOthersMayJoin);
}

// A command that has no rank may be no part of the job, so it is ended only if its own flag says so.
Board::Order Exchange::order() const {
  if (!is_member()) return Board::Order::watch;
  const bool is_meant = (summary_.aborts || summary_.signs.ranks > 0) &&
                        board_.addressees.include(shared_.own_name(), summary_.came_late);
  return is_meant ? board_.order : std::min(board_.order, Board::Order::look);
}

Stall Exchange::stall(const Evidence& evidence) const {
  Stall stall{board_.stall};
  for (const auto& [number, suspect] : board_.inspect) {
    // Of several processes with one number, the newest is the rank.
    const auto rank = std::find_if(evidence.ranks.rbegin(), evidence.ranks.rend(), [&](const Rank& one) {
      return one.number() == number && !one.ended && one.state != ProcessState::unknown;
    });
    if (rank != evidence.ranks.rend() && is_member())
      stall.targets.push_back({static_cast<std::size_t>(&*rank - evidence.ranks.data()), suspect});
  }
  return stall;
}

void Exchange::describe(RunFile& run) const {
  run.clock_offset = clock_.offset();
  run.shared_run = shared_run();
  run.term = run.shared_run.empty() ? 0 : reported_term_;
  if (run.term == 0) return;
  run.findings = reported_->report.findings;
  run.facts.sources.insert(reported_->report.sources.begin(), reported_->report.sources.end());
}

bool Exchange::should_join(const Evidence& evidence, Time now) {
  if (has_whole_jobs(evidence)) {
    incomplete_since_.reset();
    return false;
  }
  const bool has_ranks =
      std::ranges::any_of(evidence.ranks, [](const Rank& rank) { return rank.number() >= 0; });
  if (joined_) return true;
  if (!has_ranks) return !evidence.run.over() && shared_.exists();
  if (!incomplete_since_) incomplete_since_ = now;
  return now - *incomplete_since_ >= kRanksMayGather || evidence.run.over() ||
         std::ranges::any_of(evidence.ranks, has_met_others);
}

void Exchange::leave() {
  summary_.stage = Summary::Stage::left;
  if (is_member()) shared_.write_summary(run_, summary_);
  if (reporter_) reporter_->resign(clock_.offset());
  reporter_.reset();
  joined_.reset();
  run_.clear();
  board_ = {};
  term_ = 0;
  had_company_ = false;
}

void Exchange::read_board(Time now) {
  const int term = shared_.present_term();
  if (term == 0 || (reporter_ && term <= term_)) return;
  const bool is_first = term_ == 0;
  const bool is_new_term = std::exchange(term_, term) != term;
  if (is_new_term) {
    reporter_.reset();
    board_changed_ = now;
  }
  std::optional<Board> board = shared_.read_board(term);
  if (!board || (!is_new_term && board->beat == board_.beat)) return;
  if (ended_at_ && had_company_ && is_member() && board->run != run_) {
    board_.office = Board::Office::concluded;  // the folder has passed to the next job
    return;
  }
  board_ = std::move(*board);
  board_changed_ = now;
  if (board_.reporter == shared_.own_name() && board_.office == Board::Office::held) {
    reporter_.emplace(shared_, folder_, term_, board_, stall_timeout_, started_);
    joined_ = now;
    if (ended_at_) ended_at_ = now;
  } else if (is_first || (board_.office == Board::Office::concluded && board_.run != run_)) {
    return;
  } else {
    clock_.hear(board_.time, monotonic_now());
    had_company_ = true;
    beats_since_end_ += ended_at_ ? 1 : 0;
  }
  if (run_ != board_.run) enter_run();
  if (board_.office >= Board::Office::concluded) handed_over_ = board_.told;
}

void Exchange::enter_run() {
  run_ = board_.run;
  next_summary_ = {};
  // A run that has taken the place of the last one had every rank, too.
  summary_.came_late = board_.has_every_rank || (summary_.came_late && summary_.signs.ranks == 0);
  reported_.reset();
  reported_term_ = 0;
  handed_over_.clear();
}

bool Exchange::office_is_vacant(Time now) const {
  if (reporter_) return false;
  if (term_ == 0) return true;
  if (board_.office == Board::Office::concluded) return !is_member() || !ended_at_;
  // One whose job has ended lets those at work go first, or the ended would each linger in turn.
  if (board_.office == Board::Office::resigned && is_member())
    return !ended_at_ || board_.reporter == shared_.own_name() ||
           now - board_changed_ >= 2 * board_interval(job_size(), false);
  return now - std::max(board_changed_, attentive_since_) >=
         silence_limit(job_size()) + (is_member() ? 0s : kNewcomerWaitsMore);
}

void Exchange::claim_office(Time now) {
  Board board = is_member() ? board_ : Board{.run = new_run_id()};
  if (is_member() && board.office <= Board::Office::concluding) board.silent.insert(board.reporter);
  board.silent.erase(shared_.own_name());
  board.reporter = shared_.own_name();
  board.office = Board::Office::held;
  board.time = monotonic_now() + clock_.offset();
  // The last reporter may have made a request that only some have seen.
  board.request += is_member() ? 2 : 0;
  shared_.claim_term(term_ + 1, board);
  board_changed_ = now;
  read_board(now);
}

Inquiry::Circumstances Exchange::circumstances(const Evidence& evidence, Time now) const {
  return {.attentive_since = attentive_since_,
          .own_job_ended = evidence.run.exit_status.has_value(),
          .may_lack_ranks = ended_at_ && now - *ended_at_ >= kOthersMayJoin};
}

void Exchange::learn_from_own_reporter() {
  if (!reporter_) return;
  had_company_ = had_company_ || reporter_->has_company();
  if (!reporter_->latest()) return;
  reported_ = reporter_->latest();
  reported_term_ = term_;
}

void Exchange::listen(const Evidence& evidence, Time now) {
  if (now - std::exchange(last_listen_, now) >= kLateTick) {
    attentive_since_ = now;
    summary_.was_delayed = true;
  }
  if (!usable_) return;
  if (joined_ || incomplete_since_) sign_reader_.follow(evidence);
  if (now >= next_read_ || evidence.run.exit_status.has_value() != ended_at_.has_value()) {
    next_read_ = now + board_interval(job_size(), board_.order != Board::Order::watch);
    if (!should_join(evidence, now)) {
      if (joined_) leave();
      return;
    }
    usable_ = joined_ || shared_.open();
    if (!usable_) {
      return say(fmt::format(
          "cannot use {}/.exchange, which must be this user's alone. This host reports by itself.",
          folder_.out().string()));
    }
    if (!joined_) joined_ = now;
    read_board(now);
    if (office_is_vacant(now)) claim_office(now);
  }
  // The tick before has printed the old job's last report, and passed it on.
  if (reporter_ && reporter_->has_been_replaced() && !ended_at_) {
    reporter_.reset();
    run_.clear();
    claim_office(now);
  }
  if (!reporter_) return;
  reporter_->tick(circumstances(evidence, now), clock_.offset(), now);
  board_ = reporter_->board();
  learn_from_own_reporter();
}

void Exchange::speak(const Evidence& evidence, const Report& report, Time now) {
  using enum Summary::Stage;
  const Summary::Stage stage = evidence.run.exit_status ? ended : evidence.run.aborted ? frozen : running;
  if (stage == ended && !ended_at_) ended_at_ = now;
  if (!is_member()) return;
  const bool is_news = stage != summary_.stage || requested() || next_summary_ == Time{};
  if (!is_news && (now < next_summary_ || stage == ended)) return;
  sign_reader_.follow(evidence);
  summary_.signs = sign_reader_.read(evidence, report);
  summary_.stage = stage;
  summary_.answered = board_.request;
  ++summary_.beat;
  shared_.write_summary(run_, summary_);
  summary_.was_delayed = false;
  beats_since_end_ = 0;
  next_summary_ = now + summary_interval(job_size());
}

bool Exchange::may_exit(const Evidence& evidence, Time now) {
  using enum Board::Office;
  if (!joined_ || (is_member() && board_.office == concluded)) return true;
  const Duration lingered = now - ended_at_.value_or(now);
  if (lingered >= kLongestLastReport) return true;
  const bool patience_is_over = !shared() || lingered >= silence_limit(job_size()) + kLingerPastSilence;
  if (reporter_) {
    if (!patience_is_over || board_.office == concluding) return false;
    const bool must_take_over = reporter_->resign(clock_.offset());
    board_ = reporter_->board();
    reporter_.reset();
    if (!had_company_) joined_.reset();
    return !must_take_over;
  }
  // A reporter that has beaten twice since our last summary will find it.
  if (!is_member() || board_.office == resigned || beats_since_end_ < 2) return false;
  return evidence.run.exit_status == 0 || (patience_is_over && board_.office != concluding);
}

void Exchange::exit_in_haste(const Evidence& evidence) {
  if (!reporter_) return;
  reporter_->leave_in_haste(circumstances(evidence, monotonic_now()), clock_.offset());
  learn_from_own_reporter();
  if (!had_company_) joined_.reset();
}

}  // namespace doctor
