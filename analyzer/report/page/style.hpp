#pragma once

#include <string_view>

namespace doctor::page {

// Red is a culprit and amber a rank that waits, so no kind of operation has either. `.kN` is OpKind N.
constexpr std::string_view kStyle = R"css(
:root { color-scheme: light dark; --page: #f3f4f6; --card: #fff; --ink: #1c2430; --dim: #5b6675; --rule: #dde1e7;
  --red: #c62828; --amber: #b36b00; --green: #1f7a44; --grey: #8792a2; --tone: 87%; --mono: ui-monospace, monospace }
@media (prefers-color-scheme: dark) {
  :root { --page: #12161c; --card: #1c222b; --ink: #e4e8ee; --dim: #9ba6b5; --rule: #333c49;
    --red: #ff7b72; --amber: #e3a93c; --green: #5fcb8a; --tone: 27% }
}
* { box-sizing: border-box; print-color-adjust: exact }
body { margin: 0 auto; padding: 14px; max-width: 1200px; background: var(--page); color: var(--ink);
  font: 14px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
section { margin-bottom: 12px; padding: 14px 20px; background: var(--card); border: 1px solid var(--rule);
  border-radius: 8px }
header { display: flex; flex-wrap: wrap; align-items: baseline; column-gap: 14px; margin-bottom: 10px }
h1 { margin: 6px 0; font-size: 24px; line-height: 1.25 }
h2 { margin: 0; font-size: 16px }
p, dl, ul { margin: 6px 0 }
header p, footer, .more, .legend, small { margin: 0; color: var(--dim); font-size: 12px }
small { display: block; font-weight: normal }
code, pre, .place, .frame { font: 12px/1.6 var(--mono) }
code { padding: 1px 5px; background: var(--page); border-radius: 4px }
pre { overflow-x: auto; margin: 10px 0 0 }
summary { cursor: pointer }
.scroll { overflow-x: auto }
.more { margin-top: 6px }

.culprit, .error { --role: var(--red) }
.waiting, .warning { --role: var(--amber) }
.healthy { --role: var(--green) }
.other { --role: var(--grey) }
.unseen { --role: var(--rule) }
.culprit > .ranks { color: var(--red) }
.ranks span { color: var(--dim); font-weight: normal; font-size: 12px }
.who { padding: 0 12px 0 8px; border-left: 4px solid var(--role); text-align: left }
.who > *, .box > b, .box small, .op > * { display: block; overflow: hidden; text-overflow: ellipsis;
  white-space: nowrap }
.who > * { max-width: 190px }

.verdict { border-top: 5px solid var(--role) }
.facts { margin: 0; color: var(--dim) }
.facts b { margin-right: 6px; padding: 2px 9px; border-radius: 4px; background: var(--role); color: var(--card);
  text-transform: uppercase; letter-spacing: .04em }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 4px 12px; margin: 10px 0 0; font-size: 15px }
dt { font-weight: bold; color: var(--green) }
dd { margin: 0 }

.list { width: 100%; margin-top: 8px; border-collapse: separate; border-spacing: 0; overflow-wrap: break-word }
.list th, .list td { padding: 4px 12px 4px 8px; text-align: left; vertical-align: baseline }
.list td { overflow-wrap: anywhere; min-width: 5em }
.list tr > :first-child { width: 1%; white-space: nowrap }
.list tr + tr > * { border-top: 1px solid var(--rule) }
.diff { margin: 0 }
.same, .same th { color: var(--dim); font-weight: normal }
mark { border-radius: 3px; background: color-mix(in srgb, var(--green) 22%, transparent); color: inherit }
.own mark { background: color-mix(in srgb, var(--red) 22%, transparent) }

.timeline { border-spacing: 2px 4px; overflow-wrap: normal }
.step { padding: 0 0 0 3px; border-left: 1px solid var(--grey); color: var(--dim); font-size: 10px;
  font-weight: normal; text-align: left; white-space: nowrap }
.step.faulty { border-color: var(--red); color: var(--red); font-size: 12px; font-weight: bold }
.op { min-width: 18px; height: 38px; padding: 0; border-radius: 3px }
.op.wide { min-width: 104px; max-width: 124px; padding: 3px 7px; font-size: 12px; line-height: 1.25 }
.op small { color: inherit; font-size: 11px }
.op, .legend i { background: hsl(var(--hue, 215) var(--strength, 55%) var(--tone)) }
.k0, .k13 { --strength: 0% } .k1 { --hue: 212 } .k2 { --hue: 315 } .k3 { --hue: 240 } .k4 { --hue: 150 }
.k5 { --hue: 115 } .k6 { --hue: 295 } .k7 { --hue: 265 } .k8 { --hue: 185 } .k9, .k10 { --strength: 10% }
.k11 { --hue: 85 } .k12 { --hue: 280 }
.op.queued, .legend .queued { background-image: repeating-linear-gradient(135deg, transparent 0 5px, var(--card) 0 7px) }
.held { box-shadow: inset 0 0 0 2px var(--amber) }
.diverged { box-shadow: inset 0 0 0 3px var(--red) }
.diverged small, .stop { color: var(--red); font-weight: bold }
.op.stop { background: none }
.gap, .none { color: var(--dim); font-size: 12px }
.legend { display: flex; flex-wrap: wrap; gap: 2px 16px; margin-top: 4px }
.legend i { display: inline-block; width: 12px; height: 12px; margin-right: 5px; vertical-align: -2px }
.legend .culprit, .legend .waiting, .legend .other, .legend .unseen { background: var(--role) }

svg { display: block }
.graph > path { fill: none; stroke: var(--dim); stroke-width: 2 }
.graph > .waits { marker-end: url(#tip) }
.graph > .mismatch { stroke: var(--red); stroke-dasharray: 5 4 }
.graph marker { fill: var(--dim) }
.graph text { fill: var(--red); stroke: var(--card); stroke-width: 8; paint-order: stroke; font-size: 26px;
  text-anchor: middle }
.box { height: 100%; padding: 6px 10px; border: 2px solid var(--role); border-radius: 7px;
  background: color-mix(in srgb, var(--role) 7%, var(--card)) }
.box p { display: -webkit-box; -webkit-box-orient: vertical; -webkit-line-clamp: 2; overflow: hidden; margin: 1px 0;
  font-size: 12px }

.map path { fill: none; stroke: var(--role) }
.map .waiting, .legend .waiting { opacity: .45 }
.map circle { fill: transparent; stroke: var(--red); stroke-width: 2 }
.map text { fill: var(--dim); font-size: 10px; text-anchor: end }

.stacks ul { display: flex; flex-wrap: wrap; align-items: flex-start; gap: 10px 24px; margin: 0; padding: 0;
  list-style: none }
.stacks ul ul { margin-top: 6px }
.stacks li { padding-left: 10px; border-left: 4px solid var(--role) }
.library { color: var(--dim) }
.state { font-style: italic }
)css";

}  // namespace doctor::page
