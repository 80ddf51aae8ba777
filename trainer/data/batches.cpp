#include "trainer/data/batches.hpp"

#include <algorithm>
#include <random>
#include <span>

namespace doctor::train {
namespace {

using RowSpan = std::span<const Tokens* const>;

RowSpan part_of(RowSpan rows, std::size_t index, std::size_t size) {
  rows = rows.subspan(std::min(index * size, rows.size()));
  return rows.first(std::min(size, rows.size()));
}

Batch batch_of(RowSpan rows, const BatchShape& shape) {
  std::size_t length = std::max<std::size_t>(shape.length, 1);
  for (const Tokens* row : rows) length = std::max(length, row->size());
  Batch batch{.rows = static_cast<std::int64_t>(shape.rows),
              .length = static_cast<std::int64_t>(length),
              .tokens = std::vector<std::int64_t>(shape.rows * length),
              .targets = std::vector(shape.rows * length, kNoTarget),
              .only_filler = rows.empty()};
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::ranges::copy(*rows[i], &batch.tokens[i * length]);
    std::copy(rows[i]->begin() + 1, rows[i]->end(), &batch.targets[i * length]);
  }
  return batch;
}

}  // namespace

std::vector<Tokens> rows_of(std::vector<Tokens> samples, std::size_t length, bool packing, Notes& notes) {
  std::vector<Tokens> rows;
  std::size_t cut = 0;
  for (Tokens& sample : samples) {
    if (packing) {
      for (const std::int32_t token : sample) {
        if (rows.empty() || rows.back().size() == length) rows.emplace_back();
        rows.back().push_back(token);
      }
      sample = Tokens();
    } else {
      cut += sample.size() > length ? 1 : 0;
      sample.resize(std::min(sample.size(), length));
      rows.push_back(std::move(sample));
    }
  }
  // A row of one token has nothing to predict.
  std::erase_if(rows, [](const Tokens& row) { return row.size() < 2; });
  if (cut > 0) notes.push_back(fmt::format("{} samples are cut to --max_seq_length {}", cut, length));
  return rows;
}

// std::shuffle's order differs between standard libraries, and a checkpoint must resume on any.
void Batches::order_for(std::int64_t epoch) {
  epoch_ = epoch;
  order_.clear();
  for (const Tokens& row : rows_) order_.push_back(&row);
  if (!seed_) return;
  std::mt19937_64 random(static_cast<std::uint64_t>(epoch) << 32 | *seed_);
  for (std::size_t left = order_.size(); left > 1; --left)
    std::swap(order_[left - 1], order_[random() % left]);
}

StepData Batches::at(std::int64_t step, std::size_t rank) {
  if (step / steps_per_epoch() != epoch_) order_for(step / steps_per_epoch());
  const RowSpan rows = part_of(order_, step % steps_per_epoch(), shape_.global_rows());
  StepData data;
  for (const Tokens* row : rows) data.targets += std::ssize(*row) - 1;
  for (std::size_t first = 0; first * shape_.rows < rows.size(); first += shape_.ranks)
    data.batches.push_back(batch_of(part_of(rows, first + rank, shape_.rows), shape_));
  return data;
}

}  // namespace doctor::train
