#include "monitor/recorder.hpp"

#include <algorithm>

#include "analyzer/read/dump.hpp"
#include "monitor/ring_folder.hpp"
#include "monitor/say.hpp"

namespace doctor {
namespace {

// A trace that has grown past this starts again from what the ring holds, which bounds the disk used.
constexpr std::size_t kMaxTraceBytes = std::size_t{8} << 20;

void merge(ring::Reading&& newer, ring::Reading& into) {
  std::ranges::move(newer.entries, std::back_inserter(into.entries));
  into.records.insert(into.records.end(), newer.records.begin(), newer.records.end());
  into.counts = std::move(newer.counts);
  into.open = std::move(newer.open);
  into.totals = newer.totals;
}

}  // namespace

void Recorder::find_new_rings() {
  for (const std::filesystem::path& path : rings_in(rings_)) {
    if (!known_.insert(path).second) continue;
    try {
      recordings_.emplace_back(path, ranks_.size());
      ranks_.emplace_back();
    } catch (const std::exception& error) {
      say("cannot read " + path.string() + ": " + error.what());
    }
  }
}

Recorder::Changes Recorder::drain(std::uint64_t now) {
  find_new_rings();
  Changes changes;
  for (Recording& recording : recordings_) {
    Look look = recording.ring.look(now);
    if (look.probe->state == ProcessState::ended) look.probe->ended = now;
    recording.decoder.apply(recording.ring.process(), look, ranks_[recording.index]);
    changes.most_records = std::max(changes.most_records, look.reading.records.size());
    recording.probe = *look.probe;
    merge(std::move(look.reading), recording.unsaved);
    if (recording.unsaved.records.size() > ring::kDefaultCapacity / 2) save(recording, false);
  }
  recordings_.remove_if([&](Recording& recording) {
    if (recording.probe.state != ProcessState::ended) return false;
    save(recording, true);
    unlink(recording.ring.path().c_str());
    return changes.process_ended = true;
  });
  return changes;
}

void Recorder::add_inspection(std::size_t index, const std::shared_ptr<const Inspection>& inspection) {
  const auto recording = std::ranges::find(recordings_, index, &Recording::index);
  if (recording == recordings_.end()) return;
  ranks_[index].inspection = inspection;
  recording->inspection_unsaved = true;
}

void Recorder::save(Recording& recording, bool last) {
  const auto path = folder_.dump() / recording.ring.path().filename().replace_extension(kTraceExtension);
  ring::Reading reading = std::exchange(recording.unsaved, {.counts = recording.unsaved.counts,
                                                            .open = recording.unsaved.open,
                                                            .totals = recording.unsaved.totals});
  recording.probe.last = last ? 1 : 0;
  const Inspection* inspection = ranks_[recording.index].inspection.get();
  const bool inspected = std::exchange(recording.inspection_unsaved, false);
  if (recording.file_size != 0 && recording.file_size < kMaxTraceBytes) {
    const std::string look = encode_look(reading, recording.probe, inspected ? inspection : nullptr);
    recording.file_size = folder_.append(path, look) ? recording.file_size + look.size() : 0;
    return;
  }
  ring::Reading whole = recording.ring.read_afresh();
  reading.entries = std::move(whole.entries);
  reading.records = std::move(whole.records);
  const std::string trace =
      encode_trace_start(recording.ring.process()) + encode_look(reading, recording.probe, inspection);
  recording.file_size = folder_.replace(path, trace) ? trace.size() : 0;
}

void Recorder::save(bool last) {
  for (Recording& recording : recordings_) save(recording, last);
}

std::vector<int> Recorder::death_descriptors() const {
  std::vector<int> descriptors;
  for (const Recording& recording : recordings_) descriptors.push_back(recording.ring.death_descriptor());
  return descriptors;
}

}  // namespace doctor
