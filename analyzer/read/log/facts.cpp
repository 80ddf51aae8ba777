#include "analyzer/read/log/facts.hpp"

#include <fmt/format.h>

#include <stdexcept>

namespace doctor {

LogLine Line::quote(Symptom symptom) const {
  constexpr std::size_t kLongest = 320;
  // A progress bar may come before it on the line.
  const auto ranked = text.rfind("[rank", body.data() - text.data());
  std::string_view shown = ranked != std::string_view::npos ? text.substr(ranked) : text;
  shown.remove_prefix(std::min(shown.find_first_not_of(' '), shown.size()));
  shown = shown.substr(0, shown.find_last_not_of(" \t") + 1);
  return {symptom, file, number,
          std::string(shown.substr(0, kLongest)) + (shown.size() > kLongest ? " ..." : "")};
}

void LogFacts::keep(std::size_t things) {
  constexpr std::size_t kMaxKept = 250'000;
  kept += things;
  if (kept > kMaxKept) throw std::runtime_error(fmt::format("it reports more than {} events", kMaxKept));
}

Event& LogFacts::add(Topic topic, Symptom symptom, const Line& line) {
  keep();
  return events.emplace_back(Event{.topic = topic, .speaker = line.speaker, .line = line.quote(symptom)});
}

}  // namespace doctor
