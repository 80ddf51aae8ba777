// What NCCL prints under NCCL_DEBUG.
#pragma once

#include <array>

#include "analyzer/read/log/facts.hpp"

namespace doctor {

// The lines of NCCL_DEBUG_SUBSYS=COLL, of which there may be millions. A job makes the same few calls again
// and again, so each is parsed once.
class NcclCalls {
 public:
  struct Parsed {
    Membership* membership = nullptr;
    Membership::Call call;
  };

  // Returns whether the line was one.
  bool read(std::string_view text, const std::string& file, std::uint64_t number, LogFacts& facts);

 private:
  struct Known {
    std::uint64_t key = 0;
    Parsed parsed;
  };

  std::array<Known, 4096> known_;
};

// Returns whether the line said anything of a communicator's life or of the network.
bool read_nccl_line(const Line& line, LogFacts& facts);

}  // namespace doctor
