#include "repro/replay/course.hpp"

#include <algorithm>
#include <ranges>

#include "analyzer/words.hpp"

namespace doctor {
namespace {

// When several ranks die of one thing, which of them is seen to go first is chance.
bool same_death(const Course& recorded, const Course& replay) {
  const auto manner = [](const Course& course, int number) {
    const Rank* rank = course.jobs[course.fault->job].rank(number);
    if (rank == nullptr) return std::string();
    return rank->exception ? rank->exception->type : describe_process(*rank);
  };
  const auto& before = recorded.fault->culprit_ranks;
  const auto& now = replay.fault->culprit_ranks;
  return (before.empty() && now.empty()) || std::ranges::any_of(before, [&](int rank) {
           return std::ranges::count(now, rank) != 0 && manner(recorded, rank) == manner(replay, rank);
         });
}

}  // namespace

const Finding* fault_in(const Report& report) {
  const auto found = std::ranges::find_if(report.findings, [](const Finding& finding) {
    return !finding.resolved && finding.effect != Effect::slowdown;
  });
  return found != report.findings.end() ? &*found : nullptr;
}

Course::Course(const Evidence& of_evidence, const Report& of_report, const Launch& of_launch)
    : evidence(of_evidence),
      report(of_report),
      launch(of_launch),
      jobs(find_jobs(of_evidence)),
      fault(fault_in(of_report)),
      first_step(std::strtoull(notes("trainer")["first_step"].c_str(), nullptr, 10)) {
  if (fault != nullptr && job(fault->job) == nullptr) fault = nullptr;
}

Variables Course::notes(std::string_view topic) const {
  Variables found;
  for (const Job& one : jobs) {
    for (const Rank* rank : one.ranks | std::views::values) {
      for (const Remark& remark : rank->remarks) {
        const std::size_t equals = remark.text.find('=');
        if (remark.topic == topic && equals != std::string::npos)
          found.emplace(remark.text.substr(0, equals), remark.text.substr(equals + 1));
      }
    }
  }
  return found;
}

const Job* Course::job(int index) const {
  return index >= 0 && index < std::ssize(jobs) ? &jobs[index] : nullptr;
}

std::uint64_t Course::steps(int index) const {
  const Job* one = job(index);
  if (one == nullptr) return 0;
  return first_step + std::ranges::min(one->ranks | std::views::values, {}, &Rank::steps)->steps;
}

const Operation* Course::diverging_operation(int rank) const {
  if (fault == nullptr || !fault->operations.contains(rank)) return nullptr;
  const Rank* of = jobs[fault->job].rank(rank);
  return of != nullptr ? find_operation(*of, fault->operations.at(rank).diverged) : nullptr;
}

std::optional<std::uint64_t> Course::fault_step() const {
  if (fault == nullptr || !fault->step) return std::nullopt;
  // These are dated by samples, which start again on resuming.
  const bool is_silent = fault->kind == FindingKind::replica_drift || fault->kind == FindingKind::no_learning;
  return *fault->step + (is_silent ? 0 : first_step);
}

bool same_fault(const Course& recorded, const Course& replay) {
  const Finding* before = recorded.fault;
  const Finding* now = replay.fault;
  if (before == nullptr || now == nullptr || before->kind != now->kind || before->job != now->job ||
      recorded.fault_step() != replay.fault_step())
    return false;
  if (before->kind == FindingKind::rank_died) return same_death(recorded, replay);
  if (before->culprit_ranks != now->culprit_ranks || before->parameter != now->parameter) return false;
  return std::ranges::all_of(before->operations | std::views::keys, [&](int rank) {
    const Operation* a = recorded.diverging_operation(rank);
    const Operation* b = replay.diverging_operation(rank);
    if (a == nullptr || b == nullptr) return true;
    return describe_in_group(recorded.jobs[before->job], *a) ==
               describe_in_group(replay.jobs[now->job], *b) &&
           (a->position == b->position || recorded.first_step != replay.first_step);
  });
}

}  // namespace doctor
