// Which rows each rank gets at each step.
//
// A step's rows depend on the seed and the global batch size alone, and every rank can work them all out.
// So any number of ranks trains alike, and a resumed run needs nothing but the step.
#pragma once

#include <optional>

#include "trainer/data/samples.hpp"

namespace doctor::train {

// A position that is not trained on.
constexpr std::int64_t kNoTarget = -100;

// Packing joins the samples and cuts them into full rows. Otherwise each is a row, cut to the length.
std::vector<Tokens> rows_of(std::vector<Tokens> samples, std::size_t length, bool packing, Notes& notes);

// Filled up with rows that have no targets, so that a rank which is short of data still takes its turn.
struct Batch {
  std::int64_t rows = 0;
  std::int64_t length = 0;
  std::vector<std::int64_t> tokens;
  std::vector<std::int64_t> targets;  // each position's next token
  bool only_filler = true;
};

struct StepData {
  std::vector<Batch> batches;  // this rank's, one for each accumulation
  std::int64_t targets = 0;    // on all ranks together
};

struct BatchShape {
  std::size_t rows = 1;  // on one rank
  std::size_t ranks = 1;
  std::size_t accumulation = 1;
  std::size_t length = 0;  // zero pads each batch to its own longest row

  [[nodiscard]] std::size_t global_rows() const { return rows * ranks * accumulation; }
  [[nodiscard]] std::int64_t steps_for(std::size_t total) const {
    return (total + global_rows() - 1) / global_rows();
  }
};

class Batches {
 public:
  // Without a seed, the rows keep their order.
  Batches(const std::vector<Tokens>& rows, BatchShape shape, std::optional<std::uint32_t> seed)
      : rows_(rows), shape_(shape), seed_(seed) {}

  [[nodiscard]] std::int64_t steps_per_epoch() const { return shape_.steps_for(rows_.size()); }
  StepData at(std::int64_t step, std::size_t rank);

 private:
  void order_for(std::int64_t epoch);

  const std::vector<Tokens>& rows_;
  BatchShape shape_;
  std::optional<std::uint32_t> seed_;
  std::int64_t epoch_ = -1;
  std::vector<const Tokens*> order_;
};

}  // namespace doctor::train
