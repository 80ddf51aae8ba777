// Writers that race, and writers that are stopped or killed between two instructions.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <set>
#include <thread>

#include "tests/ring/shared_ring.hpp"

namespace doctor::ring {
namespace {

constexpr int kThreads = 4;

// Runs `write(thread)` on several threads, and `look` again and again until after they have finished.
template <typename Write, typename Look>
void race(Write write, Look look) {
  std::atomic<int> running = kThreads;
  std::vector<std::jthread> threads;
  for (std::uint16_t thread = 1; thread <= kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      write(thread);
      --running;
    });
  }
  while (running > 0) look();
  look();
}

TEST(RacingWriters, NeverShowATornRecordEvenWhenTheyLapEachOther) {
  constexpr std::uint64_t kEach = 50000;
  SharedRing ring(64);
  std::set<std::uint64_t> seen;
  race(
      [&](std::uint64_t thread) {
        for (std::uint64_t n = 0; n < kEach; ++n) ring.writer->append(payload_of(thread << 32 | n));
      },
      [&] {
        for (const Record& record : ring.reader.read().records) {
          EXPECT_TRUE(is_whole(record));
          EXPECT_TRUE(seen.insert(record.payload[0]).second);
        }
      });
  // A cell that a lapped writer tore counts as lost only once the ring has passed it.
  for (int n = 0; n < 64; ++n) ring.writer->append({});
  EXPECT_EQ(seen.size() + ring.reader.read().totals.lost, kThreads * kEach);
}

TEST(RacingWriters, GiveEachPositionOnce) {
  constexpr std::uint32_t kEach = 1000;
  constexpr std::uint32_t kGroups = 50;
  SharedRing ring(kDefaultCapacity);
  std::set<std::pair<std::uint32_t, std::uint64_t>> positions;
  std::size_t entries = 0;
  race(
      [&](std::uint16_t thread) {
        for (std::uint32_t n = 0; n < kEach; ++n) {
          ring.writer->add_entry(EntryKind::frame, std::string(20, static_cast<char>('a' + thread)), true);
          const Ticket ticket =
              ring.writer->issue({.group = n % kGroups + 1, .kind = OpKind::barrier}, {n, thread});
          ring.writer->begin_wait(ticket, false, {n, thread});
          ring.writer->end_wait(ticket, Outcome::completed, {n, thread});
        }
      },
      [&] {
        const Reading reading = ring.reader.read();
        for (const Record& record : reading.records) {
          const auto issue = std::bit_cast<Issue>(record.payload);
          if (issue.type == RecordType::issue) positions.emplace(issue.group, issue.position);
        }
        for (const Entry& entry : reading.entries) EXPECT_EQ(entry.text, std::string(20, entry.text[0]));
        entries += reading.entries.size();
      });

  const Reading last = ring.reader.read();
  EXPECT_EQ(positions.size(), kThreads * kEach);
  EXPECT_EQ(entries, kThreads * kEach);
  EXPECT_TRUE(last.open.empty());
  EXPECT_EQ(last.counts.size(), kGroups);
  EXPECT_EQ(last.totals.flags, process_flag::kSeveralIssuers);
}

// A child that writes for ever.
class Child {
 public:
  template <typename Write>
  explicit Child(Write write) : pid_(fork()) {
    if (pid_ != 0) return;
    for (std::uint64_t n = 0;; ++n) write(n);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  void stop() const {
    kill(pid_, SIGSTOP);
    waitpid(pid_, nullptr, WUNTRACED);
  }
  void resume() const { kill(pid_, SIGCONT); }

 private:
  pid_t pid_;
};

void wait_for_head(const SharedRing& ring, std::uint64_t head) {
  while (ring.tables().header.head < head) std::this_thread::yield();
}

// Stops the child again and again, until it is caught with a record claimed and unsealed.
bool catch_in_mid_record(const Child& child, const SharedRing& ring, std::size_t capacity) {
  for (int attempt = 0; attempt < 10000; ++attempt) {
    wait_for_head(ring, ring.tables().header.head + capacity);
    child.stop();
    if (Reader(ring.memory).read().records.size() < capacity) return true;
    child.resume();
  }
  return false;
}

TEST(KilledWriter, LosesOnlyTheRecordThatItWasWriting) {
  for (int round = 0; round < 50; ++round) {
    SharedRing ring(32);
    {
      const Child child([&](std::uint64_t n) { ring.writer->append(payload_of(n)); });
      ASSERT_TRUE(catch_in_mid_record(child, ring, 32));
    }
    const Reading reading = ring.reader.read();
    ASSERT_EQ(reading.records.size(), 31);
    for (const Record& record : reading.records) EXPECT_EQ(record.payload, payload_of(record.index));

    ring.writer->append(payload_of(7));
    EXPECT_EQ(ring.reader.read().records.at(0).payload, payload_of(7));
  }
}

TEST(StoppedWriter, HoldsUpNeitherTheReaderNorAnotherWriter) {
  SharedRing ring(32);
  const Child child([&](std::uint64_t n) { ring.writer->append(payload_of(n)); });
  ASSERT_TRUE(catch_in_mid_record(child, ring, 32));
  ring.reader.read();
  for (std::uint64_t n = 0; n < 100; ++n) {
    ring.writer->append(payload_of(n));
    EXPECT_EQ(ring.reader.read().records.at(0).payload, payload_of(n));
  }
  child.resume();
  for (int look = 0; look < 1000; ++look)
    EXPECT_TRUE(std::ranges::all_of(ring.reader.read().records, is_whole));
}

TEST(KilledWriter, NeverLeavesAnOperationThatItsCounterLacks) {
  for (int round = 0; round < 50; ++round) {
    SharedRing ring(32);
    {
      const Child child([&](std::uint64_t n) {
        const Ticket ticket =
            ring.writer->issue({.count = n, .group = 1, .kind = OpKind::all_reduce}, {n, 1});
        ring.writer->begin_wait(ticket, false, {n, 1});
        ring.writer->end_wait(ticket, Outcome::completed, {n, 1});
      });
      ASSERT_TRUE(catch_in_mid_record(child, ring, 32));
    }
    const Reading reading = ring.reader.read();
    std::vector<Issue> issues;
    for (const Open& open : reading.open) issues.push_back(open.issue);
    for (const Record& record : reading.records) issues.push_back(std::bit_cast<Issue>(record.payload));
    std::erase_if(issues, [](const Issue& issue) { return issue.type != RecordType::issue; });
    ASSERT_FALSE(issues.empty());
    for (const Issue& issue : issues) {
      EXPECT_EQ(issue.position, issue.count);
      EXPECT_LT(issue.position, reading.counts.at(0).issued);
    }
  }
}

}  // namespace
}  // namespace doctor::ring
