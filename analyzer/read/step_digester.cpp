#include "analyzer/read/step_digester.hpp"

#include <algorithm>
#include <utility>

namespace doctor {
namespace {

Phase phase_of(const Label* label) {
  if (label == nullptr) return Phase::other;
  if (label->phase == "forward") return Phase::forward;
  if (label->phase == "backward") return Phase::backward;
  if (label->phase == "data") return Phase::data;
  if (label->phase == "optimizer") return Phase::optimizer;
  return label->phase == "inference" || label->phase == "evaluation" ? Phase::inference : Phase::other;
}

}  // namespace

void StepDigester::note_loss(Rank& rank) {
  if (std::exchange(whole_, false) && !rank.digests.empty()) rank.digests.pop_back();
}

void StepDigester::mark_phase(const ring::Event& event, const Catalog& catalog, StepDigest* digest) {
  phase_ = phase_of(catalog.label(event.subject).get());
  const bool begins = (event.value & label_flag::kBegins) != 0;
  const std::uint64_t nodes_before = begins ? std::exchange(graph_nodes_, event.values[1]) : graph_nodes_;
  if (digest == nullptr) return;
  if (begins) {
    ++digest->begun[phase_];
    digest->graph_nodes += graph_nodes_ - nodes_before;
    if (!digest->forward) digest->forward = catalog.stack(static_cast<std::uint32_t>(event.values[0]));
  }
  // A loader whose batches were not trained on is a validation set's. Its batches are not counted.
  if ((event.value & label_flag::kDataRanOut) != 0) {
    digest->a_loader_ended = true;
    digest->data_ran_out =
        digest->data_ran_out || digest->begun[Phase::data] <= digest->begun[Phase::backward] + 1;
    digest->begun[Phase::data] = digest->begun[Phase::backward];
  }
}

void StepDigester::add(const ring::Event& event, Time time, const Catalog& catalog, Rank& rank) {
  using enum ring::RecordType;
  if (event.type != label && event.type != wait_begin && event.type != wait_end && event.type != step) return;
  if (whole_ && rank.digests.empty()) rank.digests.emplace_back();
  StepDigest* digest = whole_ ? &rank.digests.back() : nullptr;
  if (digest != nullptr && counted_until_ && time > *counted_until_) {
    (waited_for_.empty() ? digest->busy[phase_] : digest->waited) += time - *counted_until_;
  }
  counted_until_ = std::max(time, counted_until_.value_or(time));

  if (event.type == label) {
    mark_phase(event, catalog, digest);
  } else if (event.type == wait_begin) {
    if (waited_for_.size() < ring::kMaxOpen) waited_for_.insert(event.subject);
  } else if (event.type == wait_end) {
    waited_for_.erase(event.subject);
  } else {
    whole_ = true;
    waited_for_.clear();
    rank.digests.push_back({.step = event.subject});
    if (rank.digests.size() > kDigests) rank.digests.pop_front();
  }
}

}  // namespace doctor
