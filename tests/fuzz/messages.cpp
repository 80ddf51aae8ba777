// What monitors leave for each other in their shared folder: a summary or a board on each line.
#include "monitor/exchange/messages.hpp"

#include <cstdlib>
#include <sstream>

#include "monitor/exchange/job_clock.hpp"
#include "monitor/exchange/roster.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace doctor;
  using namespace std::chrono_literals;
  Roster roster;
  JobClock clock;
  Time now = 1h;
  std::istringstream lines(std::string(reinterpret_cast<const char*>(data), size));
  for (std::string line; std::getline(lines, line); now += 3s) {
    roster.hear(std::to_string(line.size() % 4), line, now);
    roster.judge_silence(now);
    std::ignore = std::tuple(roster.has_every_rank(), roster.worry(5s), roster.when_a_wait_reaches(10s));
    const std::optional<Board> board = decode_board(line);
    if (!board) continue;
    clock.hear(board->time, now);
    // Whoever takes over writes the board again, and the others must be able to read that.
    const std::string written = encode_board(*board);
    const std::optional<Board> again = decode_board(written);
    if (!again || encode_board(*again) != written || now + clock.offset() < Time{}) std::abort();
  }
  return 0;
}
