#include "analyzer/cause/one_line.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/cause/advice.hpp"
#include "analyzer/words.hpp"

namespace doctor {
namespace {

bool issued_in(const Rank& rank, std::uint32_t step, const Operation& like) {
  return std::ranges::any_of(rank.history, [&](const Operation& old) {
    return old.step == step && old.site() == like.site() && old.count == like.count;
  });
}

}  // namespace

void explain_by_items(const Path& own, const Path& other, const Sources& sources, Finding& finding) {
  const Operation& op = *own.one.operation;
  const Operation& theirs = *other.one.operation;
  if (op.site() != theirs.site() || op.count == theirs.count || op.label || frames_of(own).empty()) return;
  // In the step before, the line had both sizes.
  const std::uint32_t step = std::min(op.step, theirs.step);
  if (step == 0 || !issued_in(*own.one.rank, step - 1, op) || !issued_in(*own.one.rank, step - 1, theirs))
    return;
  finding.summary += " That line has several tensors in each step, and the ranks are at different ones.";
  advise(Pattern::skipped_item, 0, finding);

  const Frame& line = frames_of(own).front();
  finding.lines.push_back(line);
  const SourceLine* source = find_source(sources, line);
  if (source == nullptr) return;
  const auto is_loop = [&](const SourceLine::Block& block) { return Statement{line.file, block}.is_loop(); };
  const auto loop = std::ranges::find_if(source->blocks, is_loop);
  if (loop == source->blocks.end()) return;
  for (const auto* blocks : {&source->blocks, &source->guards}) {
    for (const SourceLine::Block& block : *blocks) {
      const Statement condition{line.file, block};
      if (block.line <= loop->line || condition.is_alike_on_every_rank()) continue;
      finding.summary += fmt::format(" {} can leave one out.", condition.quoted());
      return;
    }
  }
}

void explain_by_an_empty_backward(const Path& own, const Path& other, Finding& finding) {
  const Operation& theirs = *other.one.operation;
  if (own.one.operation->step != theirs.step + 1 || !theirs.label || theirs.label->phase != "backward")
    return;
  const StepDigest* digest = find_digest(*own.one.rank, theirs.step);
  const auto is_of_that_backward = [&](const Operation& old) {
    return old.step == theirs.step && old.label && old.label->phase == "backward";
  };
  if (digest == nullptr || digest->begun[Phase::backward] == 0 ||
      std::ranges::any_of(own.one.rank->history, is_of_that_backward))
    return;
  finding.summary +=
      fmt::format(" In step {}, the backward of {} reduced nothing.", theirs.step, name_ranks(own.ranks));
  advise(Pattern::empty_backward, 0, finding);
}

}  // namespace doctor
