// What monitors tell each other. Each writes a summary, which only the reporter reads, and the reporter
// writes the board, which all read. Both are small, and are replaced whole.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analyzer/model.hpp"
#include "analyzer/thresholds.hpp"

namespace doctor {

// What one monitor's ranks are doing, as far as that tells whether to read their traces.
struct Signs {
  int job_size = 0;
  int ranks = 0;
  Duration longest_wait{};
  // Where its ranks are held, each place once. Empty if any is still working.
  std::vector<std::uint64_t> held_in;
  bool in_distress = false;  // a rank has raised, failed, been killed or been stopped
  bool has_finding = false;
  std::optional<int> waiting_percent;  // of recent steps, on the rank that waits least
  // Each is a question in its high bits and this host's answer in the rest. Hosts must answer alike.
  std::vector<std::uint64_t> marks;
};
constexpr unsigned kAnswerBits = 16;

struct Summary {
  enum class Stage : std::uint8_t { running, frozen, ended, left };

  std::uint64_t beat = 0;  // rises with each write
  Stage stage = Stage::running;
  std::uint64_t answered = 0;  // the request for which it last saved its traces
  bool aborts = false;         // it was given --on-hang abort
  bool was_delayed = false;    // since its last summary, by the folder or by anything else
  bool came_late = false;      // the run already had every rank, so it may be of another job
  Signs signs;
};

// Whom the order to end a job is for. A monitor that came late is named if it is meant, and any other if it
// is not, so that the order holds for one that the reporter has not heard of yet.
struct Addressees {
  std::set<std::string> spared;  // monitors of another job than the one that is being ended
  std::set<std::string> late_but_meant;

  [[nodiscard]] bool include(const std::string& monitor, bool came_late) const {
    return came_late ? late_but_meant.contains(monitor) : !spared.contains(monitor);
  }
  bool operator==(const Addressees&) const = default;
};

struct Board {
  enum class Order : std::uint8_t {
    watch,
    look,    // something may be wrong, so traces are to be kept whole
    freeze,  // keep the evidence as it is, as the job is about to be ended
    end,
  };
  enum class Office : std::uint8_t { held, concluding, concluded, resigned };
  struct ToInspect {
    int rank = 0;
    bool suspect = false;  // as in Target
  };

  std::string run;
  std::string reporter;
  std::uint64_t beat = 0;
  Time time{};  // Unix time, as the job's hosts agree on it
  int job_size = 0;
  bool has_every_rank = false;
  Office office = Office::held;
  Order order = Order::watch;
  Addressees addressees;
  std::uint64_t request = 0;  // when it changes, every monitor saves its traces
  std::string stall;          // the key of the stall that `inspect` is for
  std::vector<ToInspect> inspect;
  // For whoever reports next.
  std::set<std::string> told;
  std::set<std::string> silent;
};

// How often a monitor reads the board.
constexpr Duration board_interval(int job_size, bool looking) {
  return summary_interval(job_size) / (looking ? 6 : 3);
}

std::string encode_summary(const Summary& summary);
std::string encode_board(const Board& board);
// Empty if it is not whole, or is from a version that we cannot work with.
std::optional<Summary> decode_summary(const std::string& text);
std::optional<Board> decode_board(const std::string& text);

}  // namespace doctor
