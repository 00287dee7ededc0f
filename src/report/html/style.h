#pragma once

#include <string_view>

namespace whyhang {

inline constexpr std::string_view kHtmlStyle = R"css(
:root { color-scheme: light dark; --page: #fff; --panel: #f5f6f8; --line: #d3d8de; --text: #1c2128; --faint: #59626d;
  --red: #b81e2a; --red-wash: #ffe9e8; --amber: #855900; --amber-wash: #fff3cd; --green: #176b32; --green-wash: #ddf6e2;
  --blue: #0a58b8; --mono: ui-monospace, "DejaVu Sans Mono", Menlo, Consolas, monospace }
@media (prefers-color-scheme: dark) {
  :root { --page: #11151a; --panel: #1a2028; --line: #39424d; --text: #e4e9ee; --faint: #9ba6b2; --red: #ff8f87;
    --red-wash: #431d1f; --amber: #ecc35a; --amber-wash: #3a2f10; --green: #74dd8c; --green-wash: #15321e; --blue: #80b8ff }
}
body { background: var(--page); color: var(--text); font: 15px/1.45 system-ui, sans-serif; max-width: 1100px;
  margin: 0 auto; padding: 20px; overflow-wrap: break-word }
h1 { font-size: 20px; margin: 0 0 14px }
h2 { font-size: 19px; margin: 0 0 8px }
h3 { font-size: 15px; margin: 14px 0 4px }
p, ul { margin: 6px 0 }
section { margin-bottom: 28px }
code, pre, .code, .frames, .grid ul, svg text { font: 13px/1.5 var(--mono) }
small { display: block; font-weight: normal; color: var(--faint) }
summary { cursor: pointer }
.faint, .notes, pre i, td i { color: var(--faint) }
.notes, .details, .frames { list-style: none; padding: 0 }
.scroll, pre { overflow-x: auto }
.verdict, p > .launched, p > .ready, p > .short { padding: 2px 9px; border-radius: 5px; white-space: nowrap }
.hang, .failed, .short { background: var(--red-wash); color: var(--red) }
.hazard, .inconclusive, .ready { background: var(--amber-wash); color: var(--amber) }
.healthy, .launched { background: var(--green-wash); color: var(--green) }
.error { --accent: var(--red) } .warning { --accent: var(--amber) } .note { --accent: var(--blue) }
article { background: var(--panel); border-left: 4px solid var(--accent); padding: 8px 16px 12px; margin-bottom: 12px }
article .code { color: var(--accent); font-weight: bold }
article summary, .help b { color: var(--blue) }
table { border-collapse: collapse; font-size: 14px; margin: 6px 0 }
th, td { text-align: left; vertical-align: baseline; padding: 4px 12px; border-bottom: 1px solid var(--line) }
article th { padding-left: 0; white-space: nowrap }
article th + td { white-space: nowrap }
tr.culprit > th, th.culprit, b.culprit, .lacks { color: var(--red) }
.grid th, .grid td { white-space: nowrap; border: 2px solid var(--page) }
.grid th:first-child { position: sticky; left: 0; background: var(--page); padding-left: 0 }
.grid ul { list-style: none; padding: 0; color: var(--text) }
.divergence { background: var(--red-wash) }
.divergence small { color: var(--red); white-space: nowrap }
svg { display: block }
svg text { fill: var(--text); font-size: 12px }
svg rect { fill: var(--panel); stroke: var(--line) }
svg .root rect { fill: var(--red-wash); stroke: var(--red); stroke-width: 2 }
svg .who, svg .tag { font-weight: bold; font-size: 13px }
svg .tag { fill: var(--red) }
svg .where, marker path { fill: var(--faint) }
.arrow { fill: none; stroke: var(--faint); stroke-width: 1.5 }
#stacks ul { list-style: none; margin: 2px 0; padding-left: 18px; border-left: 1px solid var(--line) }
#stacks > ul { padding: 0; border: 0 }
figure { margin: 0 0 12px }
pre { background: var(--panel); margin: 4px 0; padding: 6px 0 }
pre i { font-style: normal; user-select: none }
mark { display: block; background: var(--amber-wash); color: inherit }
figure.culprit mark { background: var(--red-wash) }
)css";

}  // namespace whyhang
