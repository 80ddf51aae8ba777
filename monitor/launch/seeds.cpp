#include "monitor/launch/seeds.hpp"

#include <fmt/format.h>

#include <sstream>

#include "analyzer/read/log/regex.hpp"
#include "monitor/dump_folder.hpp"
#include "monitor/proc_file.hpp"

namespace doctor {
namespace {

constexpr const char* kLedger = "seeds";

std::string line_of(const Seed& seed) {
  return fmt::format("{}\t{}\t{}\t{}\t{}\t{}", seed.process, seed.how, seed.generator, seed.call, seed.value,
                     seed.replaced);
}

std::optional<Seed> seed_in(const std::string& line) {
  static const Regex kLine(
      R"(^([a-z0-9 #/]{1,200})\t(given|drawn)\t([a-z]{1,10})\t(\d{1,3})\t(-?\d{1,200}(?:\.\d+)?(?:e[-+]\d+)?)\t([-+.e\d]{0,200})$)");
  const auto match = kLine.find(line);
  if (!match) return std::nullopt;
  const auto text = [&](std::size_t group) { return std::string((*match)[group]); };
  return Seed{text(1), text(2), text(3), static_cast<int>(match->number(4).value_or(0)), text(5), text(6)};
}

}  // namespace

bool Seed::is_sound() const {
  return seed_in(line_of(*this)) == *this;
}

void open_ledger(const std::filesystem::path& rings, const std::vector<Seed>& recorded) {
  std::filesystem::create_directory(rings / "names");
  std::string lines;
  for (const Seed& seed : recorded) lines += line_of(seed) + '\n';
  if (!lines.empty()) replace_file(rings / "recorded-seeds", lines);
}

std::uintmax_t ledger_size(const std::filesystem::path& rings) {
  std::error_code none_yet;
  const std::uintmax_t size = std::filesystem::file_size(rings / kLedger, none_yet);
  return none_yet ? 0 : size;
}

std::vector<Seed> read_ledger(const std::filesystem::path& rings) {
  std::vector<Seed> seeds;
  std::istringstream lines(read_text(rings / kLedger));
  for (std::string line; std::getline(lines, line);) {
    if (auto seed = seed_in(line)) seeds.push_back(std::move(*seed));
  }
  return seeds;
}

}  // namespace doctor
