#include "monitor/exchange/roster.hpp"

#include <algorithm>
#include <ranges>

#include "analyzer/thresholds.hpp"

namespace doctor {

void Roster::hear(const std::string& name, const std::string& text, Time now) {
  if (const auto known = members_.find(name); known != members_.end() && known->second.text == text) return;
  const std::optional<Summary> summary = decode_summary(text);
  if (!summary) return;
  if (summary->was_delayed) others_delayed_ = now;
  const bool silent = known_silent_.erase(name) != 0 && summary->stage < Summary::Stage::ended;
  members_[name] = {*summary, text, now, silent};
  if (summary->stage == Summary::Stage::left) members_.erase(name);
}

bool Roster::judge_silence(Time began) {
  // Among thousands of hosts, one is always being delayed.
  constexpr std::chrono::seconds kLongestExcuse{60};
  const Duration limit = silence_limit(job_size());
  bool excused = false;
  for (Member& member : members_ | std::views::values) {
    if (!member.is_at_work() || began - member.heard < limit) continue;
    const Time since = std::max(attentive_since_, std::min(others_delayed_, member.heard + kLongestExcuse));
    member.silent = began - since >= limit;
    excused = excused || !member.silent;
  }
  return excused;
}

int Roster::job_size() const {
  int size = 0;
  for (const Member& member : members_ | std::views::values)
    size = std::max(size, member.summary.signs.job_size);
  return size;
}

bool Roster::has_every_rank() const {
  std::int64_t ranks = 0;
  for (const Member& member : members_ | std::views::values) ranks += member.summary.signs.ranks;
  return ranks >= job_size();
}

bool Roster::has_been_replaced() const {
  int size = 0;
  std::int64_t ranks = 0;
  for (const Member& member : members_ | std::views::values) {
    if (!member.is_at_work()) continue;
    if (!member.summary.came_late) return false;
    size = std::max(size, member.summary.signs.job_size);
    ranks += member.summary.signs.ranks;
  }
  return size > 0 && ranks >= size;
}

// All in one place is an operation that is merely long.
bool Roster::all_held_apart() const {
  std::set<std::uint64_t> places;
  for (const Member& member : members_ | std::views::values) {
    const Signs& signs = member.summary.signs;
    if (member.silent || signs.ranks == 0) continue;
    if (signs.held_in.empty()) return false;
    places.insert(signs.held_in.begin(), signs.held_in.end());
  }
  return places.size() > 1;
}

bool Roster::hosts_disagree() const {
  constexpr int kLatePercent = 10;
  std::set<int> waiting;
  std::vector<std::uint64_t> marks;
  for (const Member& member : members_ | std::views::values) {
    const Signs& signs = member.summary.signs;
    if (member.silent) continue;
    if (signs.has_finding) return true;
    if (signs.waiting_percent) waiting.insert(std::clamp(*signs.waiting_percent, 0, 100));
    marks.insert(marks.end(), signs.marks.begin(), signs.marks.end());
  }
  std::ranges::sort(marks);
  const auto answer_otherwise = [](std::uint64_t a, std::uint64_t b) {
    return a != b && a >> kAnswerBits == b >> kAnswerBits;
  };
  return std::ranges::adjacent_find(marks, answer_otherwise) != marks.end() ||
         (!waiting.empty() && *waiting.rbegin() - *waiting.begin() > kLatePercent);
}

Worry Roster::worry(Duration long_wait) const {
  const auto anyone = [&](auto shows) {
    return std::ranges::any_of(members_ | std::views::values, [&](const Member& member) {
      return !member.silent && shows(member.summary.signs);
    });
  };
  if (anyone([](const Signs& signs) { return signs.in_distress; }) || all_held_apart()) return Worry::grave;
  if (anyone([&](const Signs& signs) { return signs.longest_wait >= long_wait; })) return Worry::wait;
  return hosts_disagree() ? Worry::oddity : Worry::none;
}

std::optional<Time> Roster::when_a_wait_reaches(Duration length) const {
  std::optional<Time> first;
  for (const Member& member : members_ | std::views::values) {
    const Duration waited = member.summary.signs.longest_wait;
    if (member.is_at_work() && waited >= length / 2)
      first = std::min(first.value_or(Time::max()), member.heard + length - waited);
  }
  return first;
}

}  // namespace doctor
