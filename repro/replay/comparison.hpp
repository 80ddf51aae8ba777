// Compares a replay with its recording as it goes: each rank's operations, the fingerprints of its
// parameters, and the trainer's losses. A dump has only the latest operations, so the other two cover the
// time before.
#pragma once

#include <tuple>

#include "repro/replay/course.hpp"

namespace doctor {

struct Parting {
  int job = 0;
  std::uint64_t step = 0;
  bool in_values = false;  // rather than in what was issued
  std::string what;
};

class Comparison {
 public:
  explicit Comparison(const Course& recorded);

  // Takes in what is new.
  void catch_up(const Course& replay);

  // The earliest so far.
  [[nodiscard]] const std::optional<Parting>& parting() const { return parting_; }

  struct Agreed {
    std::uint64_t operations = 0;
    std::uint64_t fingerprints = 0;
    std::uint64_t losses = 0;
  };
  [[nodiscard]] const Agreed& agreed() const { return agreed_; }

 private:
  // A channel, with its group given by the order of creation, as NCCL names it differently each time.
  using Track = std::tuple<std::ptrdiff_t, Lane, std::int32_t, std::int32_t>;

  struct RankPair {
    const Rank* recorded = nullptr;
    std::map<Track, std::map<std::uint64_t, const Operation*>> operations;  // recorded, by position
    std::map<Track, std::uint64_t> shifts;  // from a resumed run's positions to the recorded ones
    std::map<std::uint16_t, const Operation*> last_paired;  // recorded, by the replay's thread
    std::uint64_t last_id = 0;
    Time observed{};                                      // the latest look at the replay's rank
    std::uint64_t newest_id = 0;                          // in that look
    std::uint64_t whole_to = 0;                           // no operation up to this one is still to be read
    std::map<std::uint32_t, std::uint32_t> last_updates;  // by parameter
  };

  static Track track_of(const Rank& rank, const Operation& op);
  const Operation* counterpart(RankPair& pair, const Course& replay, const Rank& rank,
                               const Operation& op) const;
  void compare_operations(RankPair& pair, const Course& replay, int job, const Rank& rank);
  void compare_fingerprints(RankPair& pair, int job, const Rank& rank);
  void compare_losses(const Course& replay);
  void part(Parting parting);

  const Course& recorded_;
  std::map<std::pair<int, int>, RankPair> pairs_;  // by job and rank
  Variables losses_;                               // recorded, and not yet compared
  std::optional<Parting> parting_;
  Agreed agreed_;
};

}  // namespace doctor
