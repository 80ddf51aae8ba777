#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "analyzer/model.hpp"
#include "tracer/ring/reader.hpp"

namespace doctor {

// Turns a ring's catalog entries into a rank's identity, groups and exception, and resolves the ids
// by which records refer to groups and stacks. An entry that makes no sense is ignored.
class Catalog {
 public:
  void add(const std::vector<ring::Entry>& entries, Rank& rank);

  [[nodiscard]] GroupKey group(std::uint32_t id) const;
  [[nodiscard]] std::shared_ptr<const Stack> stack(std::uint32_t id) const;
  [[nodiscard]] std::shared_ptr<const Label> label(std::uint64_t id) const;
  [[nodiscard]] std::string name(std::uint64_t id) const;

 private:
  class Fields;
  void add_entry(const ring::Entry& entry, Rank& rank);
  void add_stack(std::uint32_t id, const Fields& fields, Rank& rank);
  std::shared_ptr<const std::vector<int>> members(const std::string& runs, const Rank& rank);
  void add_group(std::uint32_t id, const Fields& fields, Rank& rank);
  void add_communicator(std::uint32_t id, const Fields& fields, Rank& rank);

  std::unordered_map<std::uint32_t, Frame> frames_;
  std::unordered_map<std::uint32_t, std::shared_ptr<const Stack>> stacks_;
  std::unordered_map<std::uint64_t, std::shared_ptr<const Label>> labels_;
  std::unordered_map<std::uint32_t, GroupKey> groups_;
  std::unordered_map<std::string, std::shared_ptr<const std::vector<int>>> member_lists_;
  std::unordered_map<std::uint64_t, std::string> names_;
  std::unordered_set<std::uint32_t> remarks_;
};

}  // namespace doctor
