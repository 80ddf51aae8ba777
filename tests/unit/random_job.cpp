#include "tests/unit/random_job.hpp"

#include <fmt/format.h>

#include <array>
#include <csignal>
#include <numeric>

namespace doctor::test {
namespace {

// Every rank takes its part of one exchange before its part of the next, so no order can deadlock.
class BodyWriter {
 public:
  BodyWriter(Dice& dice, RandomJob& job) : dice_(dice), job_(job) {}

  void add_exchange() {
    choose_group();
    const int choice = dice_.below(10);
    if (choice < 4) return add_collective();
    if (choice == 4) return add_uneven_all_to_all();
    if (choice == 5) return add_async_in_any_order();
    if (choice == 6) return add_ring_shift();
    if (choice == 7 && !job_.options.device) return add_fan_in();
    add_message();
  }

 private:
  void choose_group() {
    group_ = dice_.below(job_.options.groups.size() + 1);
    members_.resize(job_.bodies.size());
    std::iota(members_.begin(), members_.end(), 0);
    if (group_ != kWorld) members_ = job_.options.groups[group_ - 1];
    line_ += 2;
  }

  // Few sizes, so that a slip often pairs with a look-alike and shows only later.
  std::uint64_t count() { return 8U << dice_.below(2); }

  // One operation may be sync on one rank and async on another, and come from another line.
  void add(int rank, const Program& program) {
    const Program placed = program.in(group_).at(line_ + (dice_.one_in(8) ? 1 : 0));
    job_.bodies[rank] += dice_.one_in(4) ? placed.async() : placed;
    if (dice_.one_in(6)) job_.bodies[rank] += wait_all();
  }

  void add_collective() {
    const int root = dice_.pick(members_);
    const std::uint64_t size = count();
    const Program collective =
        dice_.pick(std::array{all_reduce(size), all_reduce(size), all_gather(size), barrier(),
                              broadcast_from(root, size), operation(OpKind::reduce, size, root)});
    for (const int rank : members_) add(rank, collective);
  }

  void add_uneven_all_to_all() {
    const std::size_t salt = dice_.below(5);
    const auto bytes = [&](std::size_t from, std::size_t to) {
      return static_cast<std::int64_t>((from + 2 * to + salt) % 5 * 4);
    };
    for (std::size_t me = 0; me < members_.size(); ++me) {
      std::vector<std::int64_t> sends;
      std::vector<std::int64_t> expects;
      for (std::size_t other = 0; other < members_.size(); ++other) {
        sends.push_back(bytes(me, other));
        expects.push_back(bytes(other, me));
      }
      add(members_[me], all_to_all(sends, expects));
    }
  }

  void add_async_in_any_order() {
    if (group_ == kWorld || job_.options.device) return add_collective();
    const Program whole = all_reduce(count()).at(line_).async();
    const Program part = all_gather(count()).at(line_ + 1).in(group_).async();
    for (int rank = 0; Program & body : job_.bodies) {
      if (std::ranges::count(members_, rank++) == 0) {
        body += whole;
      } else {
        body += dice_.one_in(2) ? whole + part : part + whole;
      }
    }
  }

  void add_message() {
    const int from = dice_.below(members_.size());
    const int to = members_[(from + 1 + dice_.below(members_.size() - 1)) % members_.size()];
    const int tag = job_.options.device ? 0 : dice_.below(2);
    const std::uint64_t size = count();
    add(members_[from], send_to(to, size).tagged(tag));
    add(to, recv_from(members_[from], size).tagged(tag));
  }

  void add_ring_shift() {
    const std::size_t size = members_.size();
    for (std::size_t me = 0; me < size; ++me) {
      const Program send = send_to(members_[(me + 1) % size]).at(line_).async();
      const Program recv = recv_from(members_[(me + size - 1) % size]).at(line_ + 1);
      job_.bodies[members_[me]] += (send + recv).in(group_);
    }
  }

  // The barrier keeps a fast sender's next message from being taken for a slow one's.
  void add_fan_in() {
    const int root = dice_.pick(members_);
    for (const int rank : members_) {
      if (rank == root) continue;
      add(rank, send_to(root).tagged(line_));
      add(root, recv_from(kAnyPeer).tagged(line_));
    }
    line_ += 2;
    for (const int rank : members_) job_.bodies[rank] += barrier().in(group_).at(line_);
  }

  Dice& dice_;
  RandomJob& job_;
  int group_ = kWorld;
  std::vector<int> members_;
  int line_ = 100;
};

Program whole_program(const Program& steps) {
  return steps + barrier() + destroys_groups() + exits();
}

// Returns what it did to the body.
std::string spoil(Dice& dice, Program& body) {
  std::vector<std::ptrdiff_t> issues;
  for (std::ptrdiff_t i = 0; i < std::ssize(body.actions); ++i) {
    if (body.actions[i].what == Action::What::issue) issues.push_back(i);
  }
  const int nth = dice.below(issues.size());
  const auto at = body.actions.begin() + issues[nth];
  const auto insert = [&](const Program& program) { body.actions.insert(at, program.actions[0]); };
  switch (dice.below(12)) {
    case 0:
      return body.actions.erase(at), "skips an operation";
    case 1:
      return insert({{*at}}), "repeats an operation";
    case 2:
      return insert(all_reduce(1).in(at->group).at(7)), "issues an extra all_reduce";
    case 3:
      if (at->send_sizes.empty()) at->call.count += 3;
      if (!at->send_sizes.empty()) at->send_sizes[dice.below(at->send_sizes.size())] += 12;
      return "changes a size";
    case 4:
      return at->call.dtype = Dtype::int32, "changes a dtype";
    case 5:
      return std::iter_swap(at, body.actions.begin() + issues[(nth + 1) % issues.size()]),
             "swaps two operations";
    case 6:
      return body.actions.clear(), "skips a step";
    case 7:
      return insert(spins()), "spins";
    case 8:
      return insert(is_stopped()), "is stopped";
    case 9:
      return insert(raises()), "raises";
    case 10:
      return insert(is_killed(SIGKILL)), "is killed";
    default:
      return insert(exits()), "exits";
  }
}

}  // namespace

std::vector<Program> RandomJob::programs() const {
  std::vector<Program> all;
  for (const Program& body : bodies) all.push_back(whole_program(body * steps));
  return all;
}

RandomJob random_job(Dice& dice) {
  RandomJob job{.options = {.capacity = dice.one_in(3) ? 32U : 1024U, .device = dice.one_in(4)},
                .bodies = std::vector<Program>(2 + dice.below(6)),
                .steps = 6 + dice.below(4)};
  job.options.peers_fail = !job.options.device && dice.one_in(2);
  for (int groups = dice.below(5); groups > 0; --groups) {
    std::vector<int> members;
    for (int rank = 0; rank < std::ssize(job.bodies); ++rank) {
      if (dice.one_in(2)) members.push_back(rank);
    }
    if (members.size() > 1) job.options.groups.push_back(members);
  }
  BodyWriter writer(dice, job);
  for (int exchanges = 1 + dice.below(7); exchanges > 0; --exchanges) writer.add_exchange();
  for (Program& body : job.bodies) {
    if (body.actions.empty()) return random_job(dice);
    body += wait_all() + step();
  }
  return job;
}

Fault plant_fault(Dice& dice, const RandomJob& job, std::vector<Program>& programs) {
  const int rank = dice.below(programs.size());
  const int step = dice.below(job.steps);
  const Program& body = job.bodies[rank];
  Program spoiled = body;
  const std::string what = spoil(dice, spoiled);
  programs[rank] = whole_program(body * step + spoiled + body * (job.steps - step - 1));
  return {rank, fmt::format("rank {} {} at step {} of {}", rank, what, step, job.steps)};
}

}  // namespace doctor::test
