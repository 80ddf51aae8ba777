#include "analyzer/read/merge.hpp"

#include <algorithm>

#include "analyzer/job.hpp"
#include "analyzer/read/untraced_job.hpp"
#include "analyzer/waits.hpp"

namespace doctor {
namespace {

void append(const std::vector<std::string>& more, std::vector<std::string>& to) {
  to.insert(to.end(), more.begin(), more.end());
}

Evidence with_quotes(Evidence traced, const Evidence& untraced) {
  std::map<int, const Rank*> logged;
  for (const Rank& rank : untraced.ranks) logged[rank.number()] = &rank;
  for (Rank& rank : traced.ranks) {
    if (logged.contains(rank.number())) rank.logged = logged[rank.number()]->logged;
  }
  traced.run.logged = untraced.run.logged;
  append(untraced.damage, traced.notes);
  return traced;
}

// A traced rank must not pass for a silent one, and its own death is known better than any log has it.
void add_trace(const Rank& traced, const Fates& fates, const Waits& waits, Rank& rank) {
  rank.identity.host = traced.identity.host;
  rank.identity.pid = traced.identity.pid;
  if (fates.of(traced.number()) == Fate::crashed && !rank.exception) {
    rank.exception = traced.exception;
    rank.signal = traced.signal;
    rank.oom_killed = traced.oom_killed;
    rank.ended = Time{};
    if (rank.exception) rank.exception->time = {};
    if (rank.signal) rank.logged.push_back({Symptom::killed, "run.json", 1, "nccl-doctor run saw it killed"});
  }
  if (const auto held = waits.find(traced.number()); held != waits.end() && rank.open.empty()) {
    const Operation& op = *main_wait(held->second).operation;
    add_wait(rank, {.stack = op.stack, .peer = kUnknownPeer, .kind = op.kind});
  }
}

}  // namespace

Evidence merge(Evidence traced, Evidence untraced) {
  const std::vector<Job> jobs = find_jobs(traced);
  const auto is_news = [&](const Rank& rank) {
    const Rank* own = jobs.empty() ? nullptr : jobs.back().rank(rank.number());
    return (own == nullptr || !own->identity.joined()) &&
           (!rank.open.empty() || rank.exception || rank.identity.tracer != "log");
  };
  // Evidence of another size is another job's.
  const int size = untraced.ranks.empty() ? 0 : untraced.ranks[0].identity.size;
  if (!jobs.empty() && size > jobs.back().size) return traced;
  if (std::ranges::none_of(untraced.ranks, is_news)) return with_quotes(std::move(traced), untraced);
  if (jobs.empty()) return untraced;

  const Job& job = jobs.back();
  const Fates fates = find_fates(job, traced.run);
  const Waits waits = find_waits(job, fates);
  UntracedJob whole{.size = job.size, .size_known = true};
  for (Rank& rank : untraced.ranks) {
    std::erase_if(rank.groups, [&](const Group& group) {
      if (group.is_world() && group.key != kDefaultGroup) whole.aliases.push_back(group.key);
      return group.is_world();
    });
    whole.ranks[rank.number()] = std::move(rank);
  }
  for (const auto& [number, rank] : job.ranks) add_trace(*rank, fates, waits, whole.rank(number));
  whole.rest = {.run = std::move(untraced.run),
                .damage = std::move(untraced.damage),
                .notes = std::move(untraced.notes)};
  whole.rest.run.sources = traced.run.sources;
  append(traced.damage, whole.rest.damage);
  return std::move(whole).finish();
}

}  // namespace doctor
