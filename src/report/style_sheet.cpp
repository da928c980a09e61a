#include "report/html.hpp"

namespace longhaul::report {

std::string_view style_sheet() {
  return R"(
:root { color-scheme: light dark; --page: #f4f5f7; --card: #fff; --edge: #e2e5ea; --grid: #eceef2; --ink: #1b2230;
  --faint: #636c7c; --first: #2563d9; --second: #d9650b; --good: #15803d; --warn: #a16207; --bad: #d02b2b }
@media screen and (prefers-color-scheme: dark) {
  :root { --page: #11141a; --card: #1a1e26; --edge: #2b313c; --grid: #262b35; --ink: #e5e8ee; --faint: #97a0b0;
    --first: #6ba3ff; --second: #ffa24d; --good: #4ecb7d; --warn: #e9bb45; --bad: #ff7373 }
}
* { box-sizing: border-box; margin: 0 }
body { max-width: 1240px; margin: auto; padding: 24px; background: var(--page); color: var(--ink);
  font: 14px/1.45 Inter, system-ui, sans-serif; overflow-wrap: anywhere }
h1 { font-size: 24px; font-weight: 650 }
h2 { margin: 28px 0 10px; font-size: 17px }
h3 { font-size: 13px; font-weight: 600 }
small, footer, header p, figcaption span, .tiles p, .tiles h3, th, .empty, .example { color: var(--faint) }
small, footer, figcaption span, .tiles p { font-size: 12px; font-weight: 400 }
footer { margin-top: 20px }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
.card { min-width: 0; padding: 12px 14px; border: 1px solid var(--edge); border-radius: 8px; background: var(--card);
  break-inside: avoid }
.state { padding: 2px 10px; border: 1px solid; border-radius: 12px; font-size: 13px; vertical-align: 3px;
  white-space: nowrap }
.running { color: var(--first) } .finished { color: var(--good) } .stopped, .warning { color: var(--warn) }
.failed, .killed { color: var(--bad) }
header .remark { color: var(--ink); white-space: pre-wrap }

.tiles, .charts { display: grid; gap: 12px; margin-top: 12px }
.tiles { grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)); margin-top: 16px }
.tiles h3 { font-weight: 500 }
.tiles p { white-space: pre-line }
.tiles strong { font-size: 22px; font-weight: 600 }
.charts { grid-template-columns: repeat(3, 1fr) }
.charts:not(.even) > :first-child { grid-column: 1 / -1; --height: 280px }
figure { display: flex; flex-direction: column }
figcaption { display: flex; flex-wrap: wrap; gap: 0 12px; align-items: baseline }
figcaption h3 { margin-right: auto }
figure .empty { margin: auto; padding: 24px }
.charts > :not(:first-child) .key.boundary { display: none }
.key::before { content: ""; display: inline-block; width: 12px; margin-right: 5px; vertical-align: middle;
  border-top: 2px solid var(--colour) }
.key.boundary::before, .key.fault::before { width: 0; height: 12px; border: 0; border-left: 1px dashed var(--faint) }
.key.fault::before { border-left: 2px solid var(--bad) }
.line0 { --colour: var(--first) } .line1 { --colour: var(--second) } .line2 { --colour: #1f9d6b }
.line3 { --colour: #d6458f } .line4 { --colour: #8f63d9 } .line5 { --colour: #b8960c } .line6 { --colour: #17a5c4 }
.line7 { --colour: #808a99 }
polyline.dashes1 { stroke-dasharray: 7 4 } .key.dashes1::before { border-top-style: dashed }
polyline.dashes2 { stroke-dasharray: 2 3 } .key.dashes2::before { border-top-style: dotted }

.plot { height: var(--height, 190px); margin-top: auto; padding: 22px 12px 20px 44px }
.plot > svg { display: block; width: 100%; height: 100% }
svg { overflow: visible !important }
svg * { vector-effect: non-scaling-stroke; stroke-linejoin: round }
text { fill: var(--faint); font-size: 11px; text-anchor: middle }
text.value { text-anchor: end }
line.grid { stroke: var(--grid) }
line.boundary { stroke: var(--faint); stroke-dasharray: 3 3; opacity: .7 }
polyline { fill: none; stroke: var(--colour); stroke-width: 1.6 }
polygon { fill: var(--colour); fill-opacity: .15; stroke: var(--colour); stroke-opacity: .5 }
circle { fill: var(--colour); stroke: transparent; stroke-width: 10 }
path.fault { stroke: var(--bad); stroke-width: 2 }

.bar { display: flex; height: 16px; margin: 10px 0 8px; overflow: hidden; border-radius: 4px }
.bar span { background: var(--colour) }
.phases td { padding: 0; font-size: 12px }
.phases td + td { text-align: right }
.key.swatch::before { width: 9px; border-top-width: 9px; border-radius: 2px; vertical-align: baseline }
.phase0 { --colour: #14a3a3 } .phase1 { --colour: #7fb0f5 } .phase2 { --colour: #2f6fdd }
.phase3 { --colour: #9b6fe0 } .phase4 { --colour: #e0649b } .phase5 { --colour: #ee8a2e }
.phase6 { --colour: #4caf62 } .phase7 { --colour: #d4b72c } .phase8 { --colour: #a9744f }
.phase9 { --colour: #9aa3b2 }

.allocations { padding: 4px 14px; overflow-x: auto; font-size: 13px }
.layers { margin-top: 14px }
.allocations th, .allocations td { padding: 6px 18px 6px 0; text-align: left; vertical-align: top; white-space: nowrap }
.allocations th { font-size: 12px; font-weight: 500; text-transform: capitalize }
.allocations td { border-top: 1px solid var(--grid) }
.allocations:not(.layers) td:nth-last-child(-n + 2) { min-width: 200px; white-space: pre-wrap }
.runs table { width: auto }
.runs th { text-transform: none }
.runs td.value { max-width: 320px; white-space: pre-wrap }
.data .example { padding-left: 16px; font-size: 12px }
.config { columns: 340px; column-gap: 12px }
.config .card { margin-bottom: 12px }
.config h3 { margin-bottom: 4px }
dl div { display: flex; flex-wrap: wrap; gap: 0 16px; color: var(--faint); font-size: 13px }
dl .given { color: var(--ink); font-weight: 600 }
dd { max-height: 16em; margin-left: auto; overflow-y: auto; white-space: pre-wrap }

@media (max-width: 980px) {
  .charts { grid-template-columns: repeat(2, 1fr) }
  .allocations:not(.layers) td:nth-last-child(-n + 2) { min-width: 300px }
}
@media (max-width: 640px) { body { padding: 14px } .charts { grid-template-columns: 1fr } }
)";
}

}  // namespace longhaul::report
