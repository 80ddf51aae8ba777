// Everyone issued the same thing and it does not finish, so the fault lies below the job's own code.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/predicate.hpp>
#include <ranges>

#include "analyzer/activity_stacks.hpp"
#include "analyzer/cause/retry.hpp"
#include "analyzer/diagnose/diagnoses.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

// Where some members are out of sight, the wait is as likely to be for one of them.
bool lacks_nobody(const std::vector<Wait>& waits) {
  return std::ranges::all_of(
      waits, [](const Wait& wait) { return wait.need->absent.empty() && !wait.need->uncertain; });
}

bool speaks_of_the_network(const Exception& error) {
  constexpr std::array kWords{"gloo",    "nccl",   "timed out", "timeout",
                              "connect", "socket", "signal",    "interrupt"};
  return after_exception(error.type) == Retry::may_help || error.type.starts_with("Dist") ||
         std::ranges::any_of(
             kWords, [&](const char* word) { return boost::icontains(error.type + error.message, word); });
}

// The back end also fails an operation whose tensors it cannot use. But the job may have put words of its own
// on a network's error, so no rank is named.
void quote_unlikely_error(const Job& job, Finding& finding) {
  const Rank* first = nullptr;
  for (const Rank* rank : job.ranks | std::views::values) {
    if (rank->exception && (first == nullptr || rank->exception->time < first->exception->time)) first = rank;
  }
  if (first == nullptr || job.in_hindsight || speaks_of_the_network(*first->exception)) return;
  finding.summary += fmt::format(" The first error does not speak of the network: rank {} {}",
                                 first->number(), describe_process(*first));
  finding.advice = "Start from that error. An operation also fails when the back end cannot use its tensors.";
  finding.pattern = "backend_error";
}

}  // namespace

std::vector<Finding> diagnose_transport_stall(const Situation& situation) {
  std::vector<int> inside;
  for (const auto& [rank, waits] : situation.waits) {
    if (lacks_nobody(waits)) inside.push_back(rank);
  }
  if (inside.empty()) return {};
  const Operation& op = *situation.waits.at(inside[0]).front().operation;
  // It is timed from when the last of its parties arrived.
  const std::vector<int> parties = situation.job.parties_of(inside[0], op);
  const int latest = std::ranges::min(parties, {}, [&](int rank) { return situation.quiet({rank}); });

  Finding finding{.kind =
                      op.kind == OpKind::create_group ? FindingKind::startup : FindingKind::transport_stall};
  finding.waiting_ranks = situation.died_waiting(inside) ? inside : std::vector{latest};
  if (!grade_stall(situation, finding)) return {};
  finding.waiting_ranks = ranks_waiting_for(situation.waits, inside);
  finding.waiting_ranks.insert(finding.waiting_ranks.end(), inside.begin(), inside.end());
  std::ranges::sort(finding.waiting_ranks);

  add_waiting_sides(situation, finding.waiting_ranks, finding);
  finding.step = op.step;
  finding.location = location_of(op.stack);
  const char* outcome = finding.effect == Effect::crash ? "failed" : "does not finish";
  finding.headline =
      fmt::format("No rank diverged, but {} {} at step {}.",
                  op.kind == OpKind::create_group ? "creating a group" : name_of(op.kind), outcome, op.step);
  finding.summary =
      fmt::format("Every member issued the same {}, and it {}.", describe(situation.job, op), outcome);
  finding.advice =
      "Look below the job's code: the network and its interface settings, firewalls, and the devices.";
  if (finding.effect == Effect::crash) quote_unlikely_error(situation.job, finding);
  add_stacks(situation, inside, finding);
  finding.key = fmt::format("transport/{}/{}", op.id, inside[0]);
  return {finding};
}

}  // namespace doctor
