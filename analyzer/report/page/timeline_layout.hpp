// Lays ranks' operations side by side without a clock, in a grid whose size does not depend on the job's.
//
// Ranks that end alike share a row. A column is an operation's place within its step. Where a history
// begins in mid-step, or knows no steps, it is slid along until a collective lies under the same one of an
// earlier row. Only the columns around the divergence and the rows' ends are kept.
#pragma once

#include "analyzer/report/page/scene.hpp"

namespace doctor::page {

struct Timeline {
  struct Place {
    std::uint64_t step = 0;
    std::int64_t index = 0;
    auto operator<=>(const Place&) const = default;
  };
  struct Row {
    std::vector<int> ranks;  // the operations are the first one's
    std::map<Place, const Operation*> cells;
    Divergence divergence;
    std::optional<Place> stop;  // after its last operation, if that is where it diverged
  };
  struct Column {
    Place place;
    bool wide = false;
    std::size_t skipped = 0;  // columns left out before it
  };

  std::vector<Row> rows;        // culprits first
  std::vector<Column> columns;  // empty if no rank has an operation
  std::size_t skipped_after = 0;
  std::vector<int> left_out;  // ranks for which there was no row to spare
  bool has_steps = false;
};

Timeline lay_out_timeline(const Scene& scene);

}  // namespace doctor::page
