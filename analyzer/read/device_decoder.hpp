#pragma once

#include <map>
#include <vector>

#include "analyzer/read/catalog.hpp"

namespace doctor {

// Works out where each operation is on its device, from the records of its queue and from the gauges.
class DeviceDecoder {
 public:
  void apply_record(const ring::Event& event, Time time, const Catalog& catalog, Rank& rank);
  // Returns whether the device has moved since the look before.
  bool apply_gauges(const std::vector<ring::Count>& counts, const Catalog& catalog, Rank& rank);

 private:
  using Gauge = std::pair<Lane, std::uint32_t>;
  struct Watched {
    Gauge gauge;
    std::uint32_t batch;
  };

  void watch(const ring::Event& event, Rank& rank);

  std::map<std::uint64_t, Watched> watched_;  // by operation, until a later batch has begun
  std::map<Gauge, std::uint64_t> progress_;
};

}  // namespace doctor
