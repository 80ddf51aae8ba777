#include <algorithm>
#include <set>
#include <span>

#include "analyzer/report/page/sections.hpp"
#include "analyzer/report/page/timeline_layout.hpp"
#include "analyzer/words.hpp"

namespace doctor::page {
namespace {

using Column = Timeline::Column;
using Row = Timeline::Row;

std::string_view device_word(DeviceState state) {
  if (state == DeviceState::queued) return "queued on its GPU";
  return state == DeviceState::running ? "running on its GPU" : "";
}

std::string tooltip_of(const Job& job, const Rank& rank, const Operation& op) {
  const std::string position = name_position(op);
  std::string text = (position.empty() ? "" : position + ": ") + describe(job, op);
  text += describe_device_state(rank, op);
  if (const auto location = location_of(op.stack)) text += ", at " + name_frame(*location);
  return text;
}

// The one thing beside its kind that best tells an operation from its neighbours.
std::string detail_of(const Job& job, const Operation& op) {
  if (op.label && !op.label->module.empty()) return op.label->module;
  if (is_point_to_point(op.kind)) {
    const auto peer = job.peer_of(op);
    return fmt::format("{} {}", op.kind == OpKind::send ? "to" : "from",
                       peer ? name_ranks({*peer}) : "any rank");
  }
  if (const Group* group = job.group(op.group); group != nullptr && !group->is_world()) {
    const std::string name = name_group(*group);
    return name.substr(0, name.find(" ("));
  }
  if (op.item_size == 0) return "";
  return op.dtype == Dtype::other ? fmt::format("{} elements", op.count)
                                  : fmt::format("{} bytes", op.bytes());
}

Markup operation_cell(const Scene& scene, const Row& row, const Column& column, const Operation& op) {
  const Rank& rank = *scene.job.rank(row.ranks[0]);
  const Wait* wait = scene.wait_of(rank.number());
  const Divergence& divergence = row.divergence;
  const bool diverged =
      divergence.operation != nullptr ? divergence.operation->id == op.id : divergence.step == op.step;
  const bool held = wait != nullptr && wait->operation->id == op.id;
  Markup text;
  if (column.wide) {
    std::string note(diverged ? "diverged" : held ? "held" : device_word(op.device));
    if (!name_position(op).empty())
      note = fmt::format("#{}{}{}", op.position + 1, note.empty() ? "" : " ", note);
    text.add("<b>{}</b><span>{}</span><small>{}</small>", name_of(op.kind), detail_of(scene.job, op), note);
  }
  return Markup(R"(<td class="op k{}{}{}{}{}" title="{}">{}</td>)", static_cast<int>(op.kind),
                column.wide ? " wide" : "", held ? " held" : "", diverged ? " diverged" : "",
                op.device == DeviceState::queued ? " queued" : "", tooltip_of(scene.job, rank, op), text);
}

Markup cells_of(const Scene& scene, const Timeline& timeline, const Row& row) {
  Markup cells;
  const auto add_gap = [&](std::size_t skipped) {
    if (skipped > 0) cells.add(R"(<td class="gap" title="{} left out">&hellip;</td>)", skipped);
  };
  for (const Column& column : timeline.columns) {
    add_gap(column.skipped);
    if (const auto cell = row.cells.find(column.place); cell != row.cells.end()) {
      cells += operation_cell(scene, row, column, *cell->second);
    } else if (row.stop == column.place) {
      cells.add(R"(<td class="op stop diverged{}">{}</td>)", column.wide ? " wide" : "",
                column.wide ? "issued nothing more" : "");
    } else {
      cells.add("<td></td>");
    }
  }
  add_gap(timeline.skipped_after);
  return cells;
}

Markup steps_heading(const Scene& scene, const Timeline& timeline) {
  Markup cells;
  for (std::span rest(timeline.columns); !rest.empty();) {
    const std::uint64_t step = rest[0].place.step;
    if (rest[0].skipped > 0) cells.add("<td></td>");
    std::size_t span = 0;
    bool roomy = false;
    for (; !rest.empty() && rest[0].place.step == step; rest = rest.subspan(1)) {
      span += span > 0 && rest[0].skipped > 0 ? 2 : 1;
      roomy = roomy || rest[0].wide || span > 3;
    }
    const bool faulty =
        scene.finding != nullptr && scene.finding->step == step && scene.finding->effect != Effect::slowdown;
    // A long number does not fit over a narrow column.
    const std::string text = roomy ? fmt::format("step {}", step) : step < 1000 ? std::to_string(step) : "";
    cells.add(R"(<th class="step{}" colspan="{}" title="step {}">{}</th>)", faulty ? " faulty" : "", span,
              step, text);
  }
  return Markup("<tr><td></td>{}</tr>\n", cells);
}

Markup legend_of(const Timeline& timeline) {
  std::set<OpKind> kinds;
  bool queued = false;
  for (const Row& row : timeline.rows) {
    for (const Column& column : timeline.columns) {
      const auto cell = row.cells.find(column.place);
      if (cell == row.cells.end()) continue;
      kinds.insert(cell->second->kind);
      queued = queued || cell->second->device == DeviceState::queued;
    }
  }
  Markup keys;
  for (const OpKind kind : kinds)
    keys.add(R"(<span><i class="k{}"></i>{}</span>)", static_cast<int>(kind), name_of(kind));
  if (queued) keys.add(R"(<span><i class="k0 queued"></i>{}</span>)", device_word(DeviceState::queued));
  return Markup(R"(<p class="legend">{}<span>#: position in its group</span></p>)", keys);
}

}  // namespace

Markup timeline_section(const Scene& scene) {
  const Timeline timeline = lay_out_timeline(scene);
  if (timeline.columns.empty()) return {};
  Markup rows = timeline.has_steps ? steps_heading(scene, timeline) : Markup();
  Markup remarks;
  bool merged = false;
  for (const Row& row : timeline.rows) {
    const std::string state = scene.state_of(row.ranks[0]);
    rows.add(R"(<tr><th class="who {}">{}<small title="{}">{}</small></th>)",
             name_of(scene.role_of(row.ranks[0])), ranks_label(row.ranks), state, state);
    rows += row.cells.empty() ? Markup(R"(<td class="none" colspan="{}">no operations on record</td>)",
                                       timeline.columns.size())
                              : cells_of(scene, timeline, row);
    rows.add("</tr>\n");
    merged = merged || row.ranks.size() > 1;
    if (remarks.empty() && row.divergence.step && *row.divergence.step < row.cells.begin()->first.step)
      remarks.add(R"(<p class="more">Step {} is older than the history on record.</p>)",
                  *row.divergence.step);
  }
  if (!timeline.left_out.empty()) {
    remarks.add(R"(<p class="more">{} more ranks end in other ways: {}.</p>)", timeline.left_out.size(),
                name_ranks(timeline.left_out));
  }
  std::string caption = "Operations in the order of issue, not to scale. Point at one for its details.";
  if (merged) caption += " Ranks that end alike share a row, which shows the first of them.";
  return section("Timeline", caption,
                 Markup(R"(<div class="scroll"><table class="timeline">{}</table></div>{}{})", rows,
                        legend_of(timeline), remarks));
}

}  // namespace doctor::page
