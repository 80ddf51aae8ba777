#pragma once

#include <algorithm>
#include <map>

#include "analyzer/read/catalog.hpp"
#include "analyzer/read/device_decoder.hpp"
#include "analyzer/read/step_digester.hpp"
#include "analyzer/read/trace_file.hpp"

namespace doctor {

// The operations that a rank's history keeps. Older ones are forgotten unless they are still open.
constexpr std::size_t kHistory = 8192;
constexpr std::size_t kRanksKeptWhole = 1024;

constexpr std::size_t history_of_each(std::size_t ranks) {
  constexpr std::size_t kShortest = 128;
  return std::clamp(kHistory * kRanksKeptWhole / std::max<std::size_t>(ranks, 1), kShortest, kHistory);
}

// Brings a Rank up to date with each look at its ring. Seeing the same records twice does no harm.
class RankDecoder {
 public:
  RankDecoder() = default;
  // For one of so many ranks that are read together. Past kRanksKeptWhole, less is kept of each.
  explicit RankDecoder(std::size_t ranks);

  void apply(const ring::Process& process, const Look& look, Rank& rank);

 private:
  [[nodiscard]] Operation decode(std::uint64_t id, const ring::Issue& issue) const;
  void insert(Operation op, Rank& rank) const;
  void apply_record(const ring::Record& record, Rank& rank);
  void digest(const ring::Record& record, bool lost_some, Rank& rank);
  void apply_open(const std::vector<ring::Open>& table, Rank& rank);

  std::size_t history_ = kHistory;
  Catalog catalog_;
  StepDigester digester_;
  DeviceDecoder device_;
  std::uint64_t label_ = 0;  // of the last label record
  std::uint64_t next_index_ = 0;
  std::set<std::uint64_t> unfinished_;  // indices below that, whose records have yet to come
  // Operations that had no room in the table of open ones, as their records show them.
  std::map<std::uint64_t, OpenOperation> unlisted_;
};

}  // namespace doctor
