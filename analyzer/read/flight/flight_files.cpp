#include "analyzer/read/flight/flight_files.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <ranges>

#include "analyzer/read/log/regex.hpp"
#include "analyzer/threads.hpp"

namespace doctor {

namespace fs = std::filesystem;

struct FlightFiles::File {
  std::string set;
  int rank = 0;
  FlightDump dump;
};

FlightFiles::File FlightFiles::parse(const fs::path& path, const ByteSource& source, std::string& bytes,
                                     FlightReader& reader) {
  constexpr std::size_t kMaxBytes = 256 << 20;
  static const Regex kCalledRank(R"((?i)^(.*rank[_=-]?)(\d+)(.*)$)");
  static const Regex kLastNumber(R"(^(.*\D|)(\d+)(\D*)$)");
  read_more(source, kMaxBytes + 1, bytes);
  if (bytes.size() > kMaxBytes) throw std::runtime_error("it is a dump of more than 256 MiB");
  FlightDump dump = reader.read(bytes);
  const std::string name = path.filename();
  const auto match = kCalledRank.is_in(name) ? kCalledRank.find(name) : kLastNumber.find(name);
  const auto rank = match ? match->rank(2) : std::nullopt;
  if (!rank) throw std::runtime_error("only its name can give a dump's rank, as in nccl_trace_rank_3");
  for (const FlightGroup& group : dump.groups | std::views::values) {
    if (group.members && group.last_id != 0 &&
        std::ranges::find(*group.members, *rank) == group.members->end())
      throw std::runtime_error("the rank in its name is not a member of the groups in it");
  }
  return {fmt::format("{}/{}#{}", path.parent_path().string(), (*match)[1], (*match)[3]), *rank,
          std::move(dump)};
}

void FlightFiles::add(const fs::path& path, File file) {
  Set& set = sets_[file.set];
  if (set.dumps.empty()) set.first_file = path;
  if (!file.dump.operations.empty()) set.newest = std::max(set.newest, file.dump.operations.back().issued);
  set.dumps.try_emplace(file.rank, std::move(file.dump));
}

void FlightFiles::read(const fs::path& path, const ByteSource& source, std::string& bytes) {
  FlightReader reader;
  add(path, parse(path, source, bytes, reader));
}

std::vector<fs::path> FlightFiles::read_in_parallel(const std::vector<fs::path>& files) {
  std::vector<std::unique_ptr<File>> parsed(files.size());
  std::atomic<std::size_t> next{0};
  const auto work = [&] {
    FlightReader reader;
    std::string bytes;
    for (std::size_t i = next++; i < files.size(); i = next++) {
      try {
        if (files[i] == kStandardInput || !fs::is_regular_file(files[i])) continue;
        const ByteSource source = open_bytes(files[i]);
        bytes.clear();
        read_more(source, kDumpHeadBytes, bytes);
        if (looks_like_flight_dump(bytes))
          parsed[i] = std::make_unique<File>(parse(files[i], source, bytes, reader));
      } catch (const std::runtime_error&) {
        continue;
      }
    }
  };
  on_several_threads(files.size(), work);

  std::vector<fs::path> rest;
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (parsed[i]) {
      add(files[i], std::move(*parsed[i]));
    } else {
      rest.push_back(files[i]);
    }
  }
  return rest;
}

// Each host's dumps may be in a folder of their own. A set that repeats a rank is a copy, or another run's.
std::map<int, FlightDump> FlightFiles::newest(std::vector<std::string>& notes) && {
  std::vector<Set*> sets;
  for (Set& set : sets_ | std::views::values) sets.push_back(&set);
  std::ranges::stable_sort(sets, std::greater{},
                           [](const Set* set) { return std::pair(set->newest, set->dumps.size()); });
  std::map<int, FlightDump> dumps;
  for (Set* set : sets) {
    if (std::ranges::none_of(set->dumps | std::views::keys, [&](int rank) { return dumps.contains(rank); })) {
      dumps.merge(set->dumps);
    } else {
      notes.push_back(
          fmt::format("{} and the dumps named like it were left out, for others that are as new or newer.",
                      set->first_file));
    }
  }
  return dumps;
}

}  // namespace doctor
