#include "monitor/watched_ring.hpp"

#include <sstream>

#include "monitor/call_sites.hpp"
#include "monitor/launch/secrets.hpp"

namespace doctor {
namespace {

// An exception's message may quote a command or an address.
void make_fit_to_keep(std::vector<ring::Entry>& entries) {
  name_call_sites(entries);
  for (ring::Entry& entry : entries) {
    if (entry.kind != EntryKind::exception && entry.kind != EntryKind::settings) continue;
    std::istringstream fields(std::exchange(entry.text, {}));
    for (std::string field; std::getline(fields, field, '\0');)
      entry.text += (field.starts_with("time=") ? field : own_secrets().withhold_in_prose(field)) + '\0';
  }
}

}  // namespace

WatchedRing::WatchedRing(const std::filesystem::path& path)
    : path_(path),
      mapping_(ring::Mapping::open_read_only(path)),
      reader_(mapping_.bytes()),
      probe_(reader_.process()) {}

// The probe comes first, so that the reading of a process that has ended is its last word.
Look WatchedRing::look(std::uint64_t now) {
  Probe probe = probe_.look(Time(now), moved_);
  ring::Reading reading;
  try {
    reading = reader_.read();
  } catch (const ring::Damaged&) {
    damaged_ = true;
  }
  if (damaged_) return {{.totals = {.flags = process_flag::kRingDamaged}}, probe};
  make_fit_to_keep(reading.entries);
  std::uint64_t progress = 0;
  for (const auto& [channel, value] : reading.counts) {
    if (channel.lane == Lane::kernel_progress || channel.lane == Lane::marker_progress ||
        channel.lane == Lane::module)
      progress += value;
  }
  const bool moved = reading.totals.head != head_ || progress != progress_ || !reading.records.empty() ||
                     !reading.entries.empty();
  progress_ = progress;
  // The first look finds everything new, however long the process has been still.
  moved_ = moved && unchanged_since_ != 0;
  if (moved || unchanged_since_ == 0) unchanged_since_ = ring::now();
  head_ = reading.totals.head;
  probe.observed = now;
  probe.unchanged_for = now - std::min(now, unchanged_since_);
  return {std::move(reading), probe};
}

std::optional<ring::Reading> WatchedRing::read_afresh() const {
  if (damaged_) return std::nullopt;
  try {
    ring::Reading reading = ring::Reader(mapping_.bytes()).read();
    make_fit_to_keep(reading.entries);
    return reading;
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

}  // namespace doctor
