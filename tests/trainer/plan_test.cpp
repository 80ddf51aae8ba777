// Seeded properties of the trainer's readers and of its batches.
#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>
#include <numeric>
#include <random>

#include "trainer/data/batches.hpp"
#include "trainer/files/mapped_file.hpp"
#include "trainer/files/safetensors.hpp"

namespace doctor::train {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kSeeds = 500;

class Readers : public testing::Test {
 protected:
  Readers() { create_directory(folder); }
  ~Readers() override { remove_all(folder); }

  // Cut off, or with a few bytes changed.
  fs::path damaged(std::string bytes, const std::string& name, unsigned seed) {
    std::mt19937 random(seed);
    if (seed % 4 == 0) bytes.resize(random() % bytes.size());
    for (unsigned change = 0; change < seed % 4; ++change)
      bytes[random() % bytes.size()] =
          random() % 2 == 0 ? "09-[{\",:"[random() % 8] : static_cast<char>(random());
    std::ofstream(folder / name) << bytes;
    return folder / name;
  }

  fs::path folder = fs::temp_directory_path() / fmt::format("trainer-test-{}", getpid());
};

TEST_F(Readers, DamagedSafetensorsAreRefusedOrStayInsideTheFile) {
  AtomicFile file = begin_safetensors(folder / "whole", {{"a", {2, 3}}, {"b", {4}, "BF16"}});
  file.write(std::string(24, 'a') + std::string(8, 'b'));
  file.commit();
  EXPECT_EQ(read_safetensors(folder / "whole").at("b").bytes, "bbbbbbbb");

  const std::string whole(MappedFile(folder / "whole").bytes());
  unsigned refused = 0;
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    try {
      for (const auto& [name, tensor] : read_safetensors(damaged(whole, "damaged", seed))) {
        const Shape& shape = tensor.header.shape;
        const std::int64_t item = tensor.header.dtype == "F32" ? 4 : 2;
        EXPECT_EQ(std::accumulate(shape.begin(), shape.end(), item, std::multiplies{}), tensor.bytes.size());
        EXPECT_LE(tensor.bytes.end(), tensor.file->bytes().end());
      }
    } catch (const Refusal& refusal) {
      EXPECT_THAT(refusal.what(), testing::HasSubstr("damaged: "));
      ++refused;
    }
  }
  EXPECT_GT(refused, kSeeds / 2);
}

TEST_F(Readers, DamagedDataIsRefusedByLineOrStaysInsideTheVocabulary) {
  const std::string whole = "{\"text\": \"h\\u00e9\"}\n{\"input_ids\": [1, 20, 3]}\n{\"text\": \"two\"}\n";
  unsigned refused = 0;
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    try {
      Notes notes;
      for (const Sample& sample : read_samples(damaged(whole, "data.jsonl", seed), 21, notes))
        EXPECT_THAT(sample.tokens, testing::Each(testing::AllOf(testing::Ge(0), testing::Lt(21))));
    } catch (const Refusal& refusal) {
      EXPECT_THAT(refusal.what(), testing::ContainsRegex("data.jsonl(:[1-4]: | has no samples)"));
      ++refused;
    }
  }
  EXPECT_GT(refused, kSeeds / 2);
}

TEST(Batches, EachEpochGivesEachRowToOneRankAndEveryRankTakesEveryTurn) {
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    std::mt19937 random(seed);
    std::vector<Tokens> rows(1 + random() % 40);
    for (std::size_t i = 0; i < rows.size(); ++i)
      rows[i].assign(2 + random() % 5, static_cast<std::int32_t>(i));
    const BatchShape shape{
        .rows = 1 + random() % 4, .ranks = 1 + random() % 4, .accumulation = 1 + random() % 3};
    Batches batches(rows, shape, seed);
    std::vector<std::size_t> trained(rows.size());
    for (std::int64_t step = batches.steps_per_epoch(); step < 2 * batches.steps_per_epoch(); ++step) {
      std::int64_t targets = 0;
      for (std::size_t rank = 0; rank < shape.ranks; ++rank) {
        const StepData data = batches.at(step, rank);
        ASSERT_EQ(data.batches.size(), batches.at(step, 0).batches.size());
        for (const Batch& batch : data.batches) {
          for (const std::int64_t target : batch.targets) {
            if (target == kNoTarget) continue;
            ++trained.at(target);
            ++targets;
          }
        }
      }
      ASSERT_EQ(targets, batches.at(step, 0).targets) << "seed " << seed;
    }
    for (std::size_t i = 0; i < rows.size(); ++i)
      ASSERT_EQ(trained[i], rows[i].size() - 1) << "seed " << seed;
  }
}

}  // namespace
}  // namespace doctor::train
