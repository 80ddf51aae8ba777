#include "monitor/sources.hpp"

#include <filesystem>
#include <fstream>

#include "analyzer/read/source_file.hpp"
#include "monitor/launch/secrets.hpp"

namespace doctor {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t kMaxFileBytes = 4 << 20;
constexpr std::size_t kMaxLines = 512;

std::vector<std::string> lines_of(const fs::path& path, Duration not_after) {
  std::error_code error;
  if (!fs::is_regular_file(path, error) || fs::file_size(path, error) > kMaxFileBytes) return {};
  if (std::chrono::file_clock::to_sys(fs::last_write_time(path, error)).time_since_epoch() > not_after)
    return {};
  std::vector<std::string> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

}  // namespace

bool read_sources(const Report& report, std::int64_t started, Sources& sources) {
  bool learnt = false;
  const auto read = [&](const std::optional<Frame>& frame) {
    if (!frame || sources.size() >= kMaxLines) return;
    const auto [entry, is_new] = sources.try_emplace({frame->file, frame->line});
    if (!is_new) return;
    entry->second = source_line(lines_of(frame->file, std::chrono::milliseconds(started)), frame->line);
    entry->second.text = own_secrets().withhold_in_prose(entry->second.text);
    for (auto* blocks : {&entry->second.blocks, &entry->second.guards}) {
      for (SourceLine::Block& block : *blocks) block.text = own_secrets().withhold_in_prose(block.text);
    }
    learnt = learnt || !entry->second.text.empty();
  };
  for (const Finding& finding : report.findings) {
    read(finding.location);
    for (const Side& side : finding.sides) read(side.location);
    for (const Frame& frame : finding.lines) read(frame);
  }
  return learnt;
}

}  // namespace doctor
