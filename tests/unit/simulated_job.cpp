#include "tests/unit/simulated_job.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <csignal>
#include <fstream>
#include <numeric>
#include <utility>

#include "analyzer/analyze.hpp"
#include "analyzer/read/run_file.hpp"
#include "analyzer/report/text.hpp"

namespace doctor::test {

SimulatedJob::SimulatedJob(const std::vector<Program>& programs, JobOptions options)
    : evidence{.ranks = std::vector<Rank>(programs.size())},
      options_(std::move(options)),
      backend_(options_.groups),
      now_(options_.start) {
  std::vector<int>& world = *options_.groups.emplace(options_.groups.begin(), programs.size());
  std::iota(world.begin(), world.end(), 0);
  for (const int rank : world) ranks_.emplace_back(rank, programs[rank], options_);
  for (const int rank : world) join(rank);
}

ring::Moment SimulatedJob::tick(std::uint16_t thread) {
  now_ += 10us;
  return {static_cast<std::uint64_t>(now_.count()), thread};
}

int SimulatedJob::within(int group, int rank) const {
  const std::vector<int>& members = options_.groups[group];
  return static_cast<int>(std::ranges::find(members, rank) - members.begin());
}

void SimulatedJob::join(int rank) {
  Fields identity = options_.identity;
  identity.insert({{"rank", std::to_string(rank)},
                   {"size", std::to_string(size())},
                   {"tracer", "native"},
                   {"one_host", "1"}});
  process(rank).add_entry(EntryKind::identity, identity);
  for (std::size_t number = 0; number < options_.groups.size(); ++number) {
    const Fields group{{"name", number == kWorld ? "world" : std::to_string(number)},
                       {"members", fmt::format("{}:1:1", fmt::join(options_.groups[number], ":1:1 "))}};
    ranks_[rank].groups.push_back(process(rank).add_entry(EntryKind::group, group));
  }
  ring::Writer& writer = process(rank).writer();
  writer.finish(writer.issue({.group = ranks_[rank].groups[kWorld], .kind = OpKind::create_group}, tick()),
                Outcome::completed, tick());
}

void SimulatedJob::issue(int rank, const Action& action) {
  SimulatedRank& self = ranks_[rank];
  Call call = action.call;
  call.group = self.groups[action.group];
  call.stack = self.process.stack_at(action.line);
  call.flags = options_.device ? op_flag::kDetached : op_flag::kGloo;
  const bool names_a_rank =
      call.kind == OpKind::broadcast || call.kind == OpKind::reduce || is_point_to_point(call.kind);
  if (names_a_rank && call.peer != kAnyPeer) call.peer = within(action.group, call.peer);
  if (!action.send_sizes.empty()) {
    call.members = action.send_sizes.size();
    call.send_sizes = action.send_sizes.data();
    call.recv_sizes = action.recv_sizes.data();
  }
  ring::Writer& writer = self.process.writer();
  if (!action.phase.empty()) {
    const Fields label{{"phase", action.phase}, {"module", action.module}};
    writer.set_label(self.process.add_entry(EntryKind::label, label), tick(action.thread));
  }
  const Pending pending{&backend_.post(rank, action), writer.issue(call, tick(action.thread))};
  writer.update_open(pending.ticket, 0, open_flag::kInCall);
  if (options_.device) writer.close(pending.ticket);
  if (action.async || options_.device) return self.unwaited.push_back(pending);
  begin_wait(self, pending);
}

void SimulatedJob::begin_wait(SimulatedRank& rank, Pending pending) {
  const Action& action = pending.posted->action;
  if (!options_.device) rank.process.writer().begin_wait(pending.ticket, action.timed, tick(action.thread));
  rank.waiting = pending;
}

bool SimulatedJob::end_wait(int rank) {
  SimulatedRank& self = ranks_[rank];
  const auto [posted, ticket] = self.waiting.value();
  if (!posted->done) {
    const bool lost_a_peer =
        options_.peers_fail &&
        std::ranges::any_of(backend_.lacking(*posted), [&](int peer) { return process(peer).ended(); });
    if (lost_a_peer) fail(rank);
    return lost_a_peer;
  }
  self.waiting.reset();
  if (options_.device) return true;
  const Action& action = posted->action;
  self.process.writer().end_wait(ticket, Outcome::completed, tick(action.thread));
  if (action.call.peer == kAnyPeer) {
    self.process.writer().count_received(self.groups[action.group], within(action.group, posted->source),
                                         action.call.tag);
  }
  return true;
}

void SimulatedJob::fail(int rank) {
  SimulatedRank& self = ranks_[rank];
  self.process.writer().end_wait(self.waiting.value().ticket, Outcome::failed, tick());
  raise(self, "RuntimeError", self.waiting.value().posted->action.line);
}

void SimulatedJob::raise(SimulatedRank& rank, const std::string& type, int line) {
  rank.process.add_entry(EntryKind::exception, {{"time", std::to_string(tick().time)},
                                                {"type", type},
                                                {"message", "bad batch\nand more"},
                                                {"stack", std::to_string(rank.process.stack_at(line))}});
  exit(rank, 1);
}

void SimulatedJob::exit(SimulatedRank& rank, int status) {
  rank.process.writer().exit(status, tick());
  rank.process.end(Time(tick().time), W_EXITCODE(status, 0));
}

bool SimulatedJob::advance(int rank) {
  using enum Action::What;
  SimulatedRank& self = ranks_[rank];
  if (self.process.probe.state != ProcessState::running) return false;
  if (self.waiting) return end_wait(rank);
  if (self.actions.empty() || self.actions.front().what == spin) return false;

  const Action action = self.actions.front();
  const bool waits = options_.device ? action.what == step || action.what == exit : action.what == wait;
  if (waits && !self.unwaited.empty()) {
    begin_wait(self, self.unwaited.front());
    self.unwaited.pop_front();
    return true;
  }
  self.actions.pop_front();
  if (action.what == issue) this->issue(rank, action);
  if (action.what == step) {
    self.process.writer().set_label(0, tick());
    self.process.writer().step(tick());
  }
  if (action.what == stop) self.process.probe.state = ProcessState::stopped;
  if (action.what == exit) this->exit(self, action.status);
  if (action.what == raise) this->raise(self, "ValueError", action.line);
  if (action.what == kill) self.process.end(Time(tick().time), W_EXITCODE(0, action.status));
  if (action.what == begin) {
    self.process.writer().mark_phase(self.process.add_entry(EntryKind::label, {{"phase", action.phase}}),
                                     label_flag::kBegins, self.process.stack_at(action.line), 0, tick());
  }
  if (action.what == run_out) self.process.writer().mark_phase(0, label_flag::kDataRanOut, 0, 0, tick());
  if (action.what == remark) {
    self.process.add_entry(EntryKind::remark,
                           {{"topic", action.phase},
                            {"text", action.module},
                            {"step", std::to_string(self.process.writer().steps())},
                            {"stack", std::to_string(self.process.stack_at(action.line))}});
  }
  if (action.what == destroy) {
    self.process.add_entry(EntryKind::group_end, {{"groups", fmt::to_string(fmt::join(self.groups, " "))},
                                                  {"time", std::to_string(tick().time)}});
  }
  return true;
}

SimulatedJob& SimulatedJob::run() {
  for (bool moved = true; std::exchange(moved, false);) {
    for (int rank = 0; rank < size(); ++rank) moved = advance(rank) || moved;
  }
  return *this;
}

void SimulatedJob::release(int rank) {
  if (std::exchange(process(rank).probe.state, ProcessState::running) == ProcessState::running)
    ranks_[rank].actions.pop_front();
}

void SimulatedJob::tear_down(int exit_status) {
  pass(100ms);
  for (SimulatedRank& rank : ranks_) {
    if (!rank.process.ended()) rank.process.end(Time(tick().time), W_EXITCODE(0, SIGTERM));
  }
  evidence.run.exit_status = exit_status;
}

const Report& SimulatedJob::analyze() {
  return report_ = doctor::analyze(evidence, report_.findings);
}

const Report& SimulatedJob::after(Duration time) {
  run();
  for (int rank = 0; rank < size(); ++rank) look(rank);
  pass(time);
  for (int rank = 0; rank < size(); ++rank) look(rank);
  return analyze();
}

Finding SimulatedJob::finding_after(Duration time) {
  const Report& report = after(time);
  EXPECT_EQ(report.findings.size(), 1) << report_text(report, "");
  return report.findings.at(0);
}

void SimulatedJob::save(const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  std::ofstream(folder / kRunFileName) << encode_run_file(
      {.started = options_.start / 1ms, .facts = evidence.run, .findings = report_.findings});
  for (int rank = 0; rank < size(); ++rank)
    std::ofstream(folder / fmt::format("{}.trace", rank)) << process(rank).trace();
}

}  // namespace doctor::test
