// Python's tracebacks, and the stack that the watchdog prints. Those of several ranks may be interleaved.
#pragma once

#include "analyzer/read/log/facts.hpp"

namespace doctor {

class Tracebacks {
 public:
  // Returns whether the line was part of one.
  bool read(const Line& line, LogFacts& facts);
  // The line has been read as a failure to communicate, in the events from `first` on. Gives them its
  // speaker's traceback, if that has just come to its end.
  void close(const Line& line, std::size_t first, LogFacts& facts);

 private:
  using Key = std::pair<std::string, std::optional<int>>;

  bool read_watchdog_stack(const Line& line, LogFacts& facts);
  bool read_exception(const Line& line, LogFacts& facts);

  std::map<Key, std::deque<Frame>> open_;  // innermost first
  std::vector<Frame> watchdog_frames_;
  std::optional<std::size_t> watchdog_event_;
};

}  // namespace doctor
