// One rank's Flight Recorder dump, as it stands, before it is compared with the others'.
#pragma once

#include <map>
#include <unordered_map>

#include "analyzer/model.hpp"
#include "analyzer/read/flight/plain_data.hpp"

namespace doctor {

struct FlightGroup {
  std::string description;
  std::shared_ptr<const std::vector<int>> members;  // null if the dump does not list them
  std::optional<std::int64_t> local_id;             // which differs from rank to rank
  std::optional<std::uint64_t> issued;              // collectives, as of its last entry
  std::uint64_t last_id = 0;
  bool has_messages = false;
  bool messages_take_positions = false;  // as in PyTorch 2.3, and for batches up to 2.5
};

struct FlightCounters {
  std::int64_t enqueued = -1;
  std::int64_t completed = -1;
};

struct FlightDump {
  std::map<std::string, FlightGroup> groups;        // by name; the default group is "0"
  std::map<std::int64_t, FlightCounters> counters;  // by local id
  // In the order of issue. `group` is the hash of a name. What has not completed has no outcome, and a
  // collective that was given up on has failed. Each batch of messages shares a `batch`.
  std::deque<Operation> operations;
  std::uint64_t whole_from = 0;  // the id from which no entry is missing
  bool gloo = false;
  bool tells_completion = true;  // Gloo's does not in PyTorch 2.14
};

// Shares stacks, shapes and lists of members between the dumps that it reads.
class FlightReader {
 public:
  // Takes a pickle or JSON. Throws std::runtime_error, saying what is wrong with it.
  FlightDump read(std::string_view bytes);

 private:
  struct Entry;

  Entry read_entry(const Datum& dict);
  Operation operation_of(const Entry& entry);
  void read_groups(const Datum& root, FlightDump& dump);
  void read_size(const Datum& tensors, Operation& op);
  std::shared_ptr<const Stack> stack_of(const Datum& frames);
  std::shared_ptr<const std::vector<int>> members_of(const Datum& ranks);

  PlainData data_;
  std::vector<std::uint64_t> frame_hashes_;  // by container, in the dump that is being read
  std::unordered_map<std::uint64_t, std::shared_ptr<const Stack>> stacks_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Details>> shapes_;
  std::map<std::string, OpKind, std::less<>> kinds_;
  std::map<std::string, std::shared_ptr<const std::vector<int>>, std::less<>> members_;
};

GroupKey key_of_name(std::string_view name);

// Whether a file that begins so is meant to be a dump.
bool looks_like_flight_dump(std::string_view head);

}  // namespace doctor
