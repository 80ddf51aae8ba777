// What a simulated rank does, in a form that reads like its script: `(all_reduce() + step()) * 5 +
// barrier()`.
#pragma once

#include <string>
#include <vector>

#include "tracer/ring/call.hpp"

namespace doctor::test {

constexpr int kWorld = 0;  // groups are numbered from 1, in the order given to the job

struct Action {
  enum class What : std::uint8_t {
    issue,
    wait,
    step,
    spin,
    stop,
    exit,
    raise,
    kill,
    destroy,
    begin,
    run_out,
    remark
  };

  What what = What::issue;
  Call call;  // its peer is a global rank
  int group = kWorld;
  int line = 0;
  std::string phase;
  std::string module;
  int status = 0;  // an exit status or a signal
  bool async = false;
  bool timed = false;
  std::uint16_t thread = 1;
  std::vector<std::int64_t> send_sizes;
  std::vector<std::int64_t> recv_sizes;
};

struct Program {
  std::vector<Action> actions;

  [[nodiscard]] Program in(int group) const {
    return with([&](Action& action) { action.group = group; });
  }
  [[nodiscard]] Program at(int line) const {
    return with([&](Action& action) { action.line = line; });
  }
  [[nodiscard]] Program labelled(const std::string& phase, const std::string& module) const {
    return with([&](Action& action) {
      action.phase = phase;
      action.module = module;
    });
  }
  [[nodiscard]] Program tagged(int tag) const {
    return with([&](Action& action) { action.call.tag = tag; });
  }
  [[nodiscard]] Program as(Dtype dtype, std::uint8_t item_size) const {
    return with([&](Action& action) {
      action.call.dtype = dtype;
      action.call.item_size = item_size;
    });
  }
  [[nodiscard]] Program by(Reduction reduction) const {
    return with([&](Action& action) { action.call.reduction = reduction; });
  }
  [[nodiscard]] Program async() const {
    return with([](Action& action) { action.async = true; });
  }
  [[nodiscard]] Program timed() const {
    return with([](Action& action) { action.timed = true; });
  }
  [[nodiscard]] Program on_second_thread() const {
    return with([](Action& action) { action.thread = 2; });
  }

  Program& operator+=(const Program& more) {
    actions.insert(actions.end(), more.actions.begin(), more.actions.end());
    return *this;
  }
  friend Program operator+(Program first, const Program& second) { return first += second; }
  friend Program operator*(const Program& body, int times) {
    Program loop;
    for (int time = 0; time < times; ++time) loop += body;
    return loop;
  }

 private:
  template <typename Change>
  [[nodiscard]] Program with(Change change) const {
    Program changed = *this;
    for (Action& action : changed.actions) change(action);
    return changed;
  }
};

// Unless at() says otherwise, each kind of operation has a line of its own.
inline Program operation(OpKind kind, std::uint64_t count, int peer = 0) {
  const bool reduces = kind == OpKind::all_reduce || kind == OpKind::reduce || kind == OpKind::reduce_scatter;
  return {{{.call = {.count = count,
                     .peer = peer,
                     .kind = kind,
                     .dtype = Dtype::float32,
                     .item_size = static_cast<std::uint8_t>(kind == OpKind::barrier ? 0 : 4),
                     .reduction = reduces ? Reduction::sum : Reduction::none},
            .line = 10 * static_cast<int>(kind)}}};
}

inline Program all_reduce(std::uint64_t count = 8) {
  return operation(OpKind::all_reduce, count);
}
inline Program all_gather(std::uint64_t count = 8) {
  return operation(OpKind::all_gather, count);
}
inline Program broadcast_from(int root, std::uint64_t count = 8) {
  return operation(OpKind::broadcast, count, root);
}
inline Program barrier() {
  return operation(OpKind::barrier, 0);
}
inline Program send_to(int peer, std::uint64_t count = 8) {
  return operation(OpKind::send, count, peer);
}
inline Program recv_from(int peer, std::uint64_t count = 8) {
  return operation(OpKind::recv, count, peer);
}
inline Program all_to_all(std::vector<std::int64_t> sends, std::vector<std::int64_t> expects) {
  Program program = operation(OpKind::all_to_all, 0);
  program.actions[0].send_sizes = std::move(sends);
  program.actions[0].recv_sizes = std::move(expects);
  return program;
}

// Waits for every async operation, oldest first.
inline Program wait_all() {
  return {{{.what = Action::What::wait}}};
}
inline Program step() {
  return {{{.what = Action::What::step}}};
}
inline Program train(int steps) {
  return (all_reduce() + step()) * steps;
}

inline Program begins(const std::string& phase) {
  return {{{.what = Action::What::begin, .line = 5, .phase = phase}}};
}
inline Program runs_out_of_data() {
  return {{{.what = Action::What::run_out}}};
}
inline Program remarks(const std::string& topic, const std::string& text) {
  return {{{.what = Action::What::remark, .line = 6, .phase = topic, .module = text}}};
}

// These hold the rank until the job releases it.
inline Program spins() {
  return {{{.what = Action::What::spin}}};
}
inline Program is_stopped() {
  return {{{.what = Action::What::stop}}};
}

inline Program exits(int status = 0) {
  return {{{.what = Action::What::exit, .status = status}}};
}
inline Program raises() {
  return {{{.what = Action::What::raise, .line = 99}}};
}
inline Program is_killed(int signal) {
  return {{{.what = Action::What::kill, .status = signal}}};
}
inline Program destroys_groups() {
  return {{{.what = Action::What::destroy}}};
}

}  // namespace doctor::test
