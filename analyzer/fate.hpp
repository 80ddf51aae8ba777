// What became of each rank, and which of them brought the job down.
//
// When one rank dies, the others get errors from the back end and the launcher kills what is left. All
// of them end badly, and the exit codes do not say who was first. So we find the moment at which the
// job began to come down, and a rank is at fault only for what it did on its own before that.
#pragma once

#include <map>
#include <optional>

#include "analyzer/job.hpp"

namespace doctor {

enum class Fate : std::uint8_t {
  alive,
  finished,  // it left without error
  crashed,   // it raised, failed or was killed, of its own accord
  gave_up,   // an operation failed under it
  ended,     // by its launcher or from outside, with the rest of the job
};

struct Fates {
  std::map<int, Fate> of_rank;
  std::map<int, const Operation*> failed_in;  // the first operation that the rank did not recover from
  std::optional<Time> teardown;               // when the job began to come down
  bool stopped_from_outside = false;

  [[nodiscard]] Fate of(int rank) const { return of_rank.at(rank); }
};

Fates find_fates(const Job& job, const RunFacts& run);

// When a rank that has gone first showed it.
std::optional<Time> left_at(const Rank& rank);

// Whether the process is still there, but has raised, called exit or destroyed its default group.
bool is_exiting(const Rank& rank);

// The group that the rank was creating, if that was the last thing it did and it did not get through.
std::optional<GroupKey> group_in_the_making(const Rank& rank);

// How long the rank had gone without progress when it was last seen, or when the job came down.
Duration quiet_for(const Rank& rank, const Fates& fates);

}  // namespace doctor
