// The known mistakes, and the fix for each in the user's own framework.
#pragma once

#include "analyzer/finding.hpp"

namespace doctor {

enum class Pattern : std::uint8_t {
  unpadded_gather,
  uneven_batches,
  left_loop_early,
  left_inner_loop_early,
  unequal_forwards,
  uneven_microbatches,
  skipped_module,
  repeated_module,
  module_without_gradient,
  rank_only_collective,
  local_decision,
  decision_by_count,
  skipped_collective,
  skipped_item,
  empty_backward,
  passed_over,
  collective_in_handler,
  stop_in_handler,
  dropped_batch,
  abandoned_forward,
  unused_parameter,
  checkpoint_find_unused,
  group_on_some_ranks,
  send_recv_order,
  group_order,
  stale_optimizer,
};

// Sets the finding's pattern and advice. `traits` are a rank's, and tell which frameworks the job uses.
void advise(Pattern pattern, Traits traits, Finding& finding);
bool is_known_mistake(std::string_view pattern);

}  // namespace doctor
