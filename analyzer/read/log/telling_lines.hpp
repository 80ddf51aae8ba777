// Which lines of a log are worth parsing. To parse one takes a hundred times as long as to pass it by.
#pragma once

#include <cstddef>
#include <string_view>

namespace doctor {

// For one file.
class TellingLines {
 public:
  // The next such line in `text`, without its newline. If there is none, it is empty and at the end.
  std::string_view next_in(std::string_view text);

 private:
  bool is_telling(std::string_view line);

  int sizes_read_ = 0;
};

bool shows_a_distributed_job(std::string_view text);

}  // namespace doctor
