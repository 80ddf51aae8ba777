#include "analyzer/cause/statements.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <ranges>

#include "analyzer/frames.hpp"

namespace doctor {
namespace {

using Words = std::initializer_list<std::string_view>;

bool has_any(std::string_view text, Words words) {
  return std::ranges::any_of(
      words, [&](std::string_view word) { return text.find(word) != std::string_view::npos; });
}

// The parts between its `and`s, `or`s and branches, in lower case and without spaces or brackets.
std::vector<std::string> clauses_of(std::string text) {
  for (const char* joint : {" and ", " or ", " ... "}) boost::replace_all(text, joint, "\n");
  std::vector<std::string> clauses(1);
  for (const unsigned char c : text) {
    if (c == '\n') {
      clauses.emplace_back();
    } else if (c != ' ' && c != '(' && c != ')') {
      clauses.back() += static_cast<char>(std::tolower(c));
    }
  }
  return clauses;
}

// A local rank of -1 means a job of one process.
bool asks_if_alone(const std::string& clause) {
  return has_any(clause, {"rank==-1", "rank!=-1"});
}

// What a variable is compared with, as in `mode == "rank0"`, says nothing of who passes.
bool names_rank_0(const std::string& clause) {
  return has_any(clause.substr(0, std::min(clause.find("==\""), clause.find("=='"))),
                 {"is_main", "main_process", "process_zero", "global_zero", "rank_zero", "rank0"}) ||
         has_any(clause, {"master"});
}

bool is_of_the_rank(const std::string& clause) {
  return names_rank_0(clause) ||
         (!asks_if_alone(clause) &&
          has_any(clause, {"rank==", "rank!=", "rank>", "rank<", "rankin", "rank:", "index==0"}));
}

}  // namespace

std::span<const Frame> frames_of(const Path& path) {
  const Operation* op = path.one.operation;
  return op != nullptr && op->stack ? std::span(op->stack->users) : std::span<const Frame>();
}

bool Statement::is_loop() const {
  return block.text.starts_with("for") || block.text.starts_with("while");
}

bool Statement::tests_the_rank() const {
  return !is_loop() && std::ranges::any_of(clauses_of(block.text), is_of_the_rank);
}

bool Statement::admits_rank_0_alone() const {
  return is_guard && std::ranges::any_of(clauses_of(block.text), [](const std::string& clause) {
           if (clause.starts_with('@')) return names_rank_0(clause) && !has_any(clause, {"first"});
           const bool negated = clause.starts_with("ifnot") || clause.starts_with("not");
           return negated ? names_rank_0(clause) || has_any(clause, {"rank==0"})
                          : has_any(clause, {"rank!=0", "rank>0", "index!=0", "ranknotin[-1,0]"});
         });
}

bool Statement::is_alike_on_every_rank() const {
  if (tests_the_rank()) return false;
  return std::ranges::all_of(clauses_of(block.text), [](const std::string& clause) {
    return clause == "else:" || clause.starts_with('@') || asks_if_alone(clause) ||
           has_any(clause, {"world_size>1", "world_size==1", "world_size<2", "world_size<=1",
                            "num_processes>1", "is_initialized", "is_available", "is_dist_avail",
                            "is_distributed", ".distributed:", "sys.argv", "__name__=="});
  });
}

bool Statement::only_counts_steps() const {
  const auto is_periodic = [](const std::string& clause) {
    return has_any(clause, {"%"}) && has_any(clause, {"step", "epoch", "iter"});
  };
  const auto is_past_the_start = [](const std::string& clause) {
    return has_any(clause, {"step>0", "epoch>0", "iter>0", "iteration>0"});
  };
  std::vector<std::string> clauses = clauses_of(block.text);
  std::erase_if(clauses, is_past_the_start);
  return !clauses.empty() && std::ranges::all_of(clauses, is_periodic);
}

std::string Statement::quoted() const {
  return fmt::format("`{}` ({}:{})", block.text, short_path(file), block.line);
}

View view_of(const Path& own, const Path& other, const Sources& sources) {
  View view{own, other};
  const auto mine = frames_of(own) | std::views::reverse;
  const auto theirs = frames_of(other) | std::views::reverse;
  const auto [parted, their_frame] = std::ranges::mismatch(mine, theirs);
  view.calls.assign(parted, mine.end());
  const SourceLine* their_source =
      their_frame != theirs.end() && parted != mine.end() && their_frame->file == parted->file
          ? find_source(sources, *their_frame)
          : nullptr;
  // The two ends of a message are meant to be in different branches.
  const bool is_message = own.one.operation != nullptr && is_point_to_point(own.one.operation->kind);
  const auto add = [&](const Statement& statement, std::vector<Statement>& to) {
    const bool shared = their_source != nullptr &&
                        std::ranges::count(statement.is_guard ? their_source->guards : their_source->blocks,
                                           statement.block) != 0;
    view.shares_a_loop = view.shares_a_loop || (shared && statement.is_loop());
    // A generator expression is a call from its own line.
    const auto is_this = [&](const Statement& one) {
      return one.file == statement.file && one.block == statement.block;
    };
    const bool known = std::ranges::any_of(view.beside, is_this) || std::ranges::any_of(to, is_this);
    if (!shared && !known && (statement.is_loop() || (!is_message && !statement.is_alike_on_every_rank())))
      to.push_back(statement);
  };
  for (auto frame = parted; frame != mine.end(); ++frame) {
    const SourceLine* source = find_source(sources, *frame);
    if (source == nullptr) continue;
    if (frame == parted) view.in_sight = their_source != nullptr && their_frame->function == frame->function;
    if (source->text.find(" in ", source->text.find(" for ")) != std::string::npos)
      view.comprehension = Statement{frame->file, {frame->line, source->text}};
    for (const SourceLine::Block& block : source->blocks | std::views::reverse)
      add({frame->file, block}, frame == parted ? view.beside : view.within);
    for (const SourceLine::Block& guard : source->guards | std::views::reverse)
      add({frame->file, guard, true}, view.guards);
  }
  return view;
}

}  // namespace doctor
