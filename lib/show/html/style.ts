import { ALARM, FAINT, INK, MUTED, PALE } from "./charts/chart.js";

/** The charts' colours that a dark page would lose or glare with, each with what takes its place. */
const ON_DARK = {
  white: "var(--page)",
  [INK]: "var(--ink)",
  [MUTED]: "var(--muted)",
  [ALARM]: "var(--alarm)",
  "#0072b2": "#3d9be0",
  "#404040": "#c8c8c8",
  "#882255": "#c4548f",
  [PALE]: "#444c56",
  [FAINT]: "#2a313a",
};
const RECOLOURED = Object.entries(ON_DARK).flatMap(([light, dark]) =>
  ["fill", "stroke"].map((paint) => `  svg [${paint}="${light}"] { ${paint}: ${dark}; }`),
);

export const STYLE = `
:root { color-scheme: light; --page: white; --ink: ${INK}; --muted: ${MUTED}; --rule: #d8dee4; --stripe: #f6f8fa;
  --link: #0b62a4; --alarm: ${ALARM}; --caution: #8a5300; --highlight: #fff3d6; }
@media screen and (prefers-color-scheme: dark) {
  :root { color-scheme: dark; --page: #14181d; --ink: #e2e8ef; --muted: #9da8b4; --rule: #39414b; --stripe: #1c2128;
    --link: #6cb6ff; --alarm: #ff7b84; --caution: #f0b84d; --highlight: #3a2f14; }
${RECOLOURED.join("\n")}
}
* { box-sizing: border-box; }
body { margin: 0 auto; padding: 32px 24px 64px; max-width: 1120px; background: var(--page); color: var(--ink);
  font: 15px/1.5 system-ui, Helvetica, Arial, sans-serif; overflow-wrap: anywhere; }
h1 { margin: 0; font-size: 28px; line-height: 1.2; }
h2 { margin: 40px 0 12px; padding-bottom: 6px; border-bottom: 1px solid var(--rule); font-size: 19px; }
h3, summary { margin: 14px 0 4px; font-size: 15px; font-weight: 600; }
summary { margin: 6px 0; cursor: pointer; }
p, li { max-width: 110ch; }
ul, ol { margin: 4px 0; padding-left: 24px; }
a { color: var(--link); }
code { font: 0.92em ui-monospace, Menlo, Consolas, monospace; }
nav { display: flex; flex-wrap: wrap; gap: 2px 18px; font-size: 14px; }
.setup { margin: 6px 0; color: var(--muted); font-size: 14px; }
.notice { max-width: none; margin: 14px 0; padding: 8px 14px; border-left: 4px solid #e69f00; background: var(--highlight); }
.lead { margin: 12px 0; font-size: 18px; line-height: 1.4; }
.caution { margin: 10px 0; font-weight: 600; }
.caution a { color: var(--caution); }
#answer > .remark { margin: 6px 0; }
.tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(210px, 1fr)); gap: 12px; margin-bottom: 16px; }
.tile { padding: 12px 16px; border: 1px solid var(--rule); border-radius: 6px; }
.value { font-size: 28px; font-weight: 600; line-height: 1.3; }
.value small { font-size: 14px; font-weight: 400; white-space: nowrap; }
.what, .remark, .remedy { color: var(--muted); }
.what, .who, .remark { font-size: 13px; }
.who svg { width: 10px; height: 10px; margin-right: 6px; }
#findings li { margin-bottom: 10px; }
#findings code { padding: 1px 6px; border-radius: 4px; background: var(--highlight); font-weight: 600; }
.figures { display: flex; flex-wrap: wrap; gap: 20px 28px; align-items: flex-start; }
figure { margin: 0; max-width: 100%; break-inside: avoid; }
figure svg { display: block; max-width: 100%; height: auto; background: none !important; }
figure:empty { height: 320px; }
figure:focus-visible { outline: 2px solid var(--link); outline-offset: 2px; }
figure .pointed { filter: drop-shadow(0 0 2px var(--ink)); }
figure.stale { opacity: 0.3; }
[hidden], body:not(.is-live) .live, .is-narrowed .who svg { display: none !important; }
section { scroll-margin-top: 48px; }
#choice { position: sticky; top: 0; z-index: 2; margin-top: 14px; max-height: 60vh; overflow-y: auto; padding: 2px 12px;
  border: 1px solid var(--rule); border-radius: 6px; background: var(--page); font-size: 14px; }
#choice summary span { font-weight: 400; color: var(--muted); }
#choice p { margin: 6px 0; }
fieldset { display: flex; flex-wrap: wrap; gap: 4px 6px; min-width: 0; margin: 6px 0; padding: 0; border: 0; }
legend { float: left; width: 130px; padding: 2px 0; color: var(--muted); }
fieldset div { display: flex; flex: 1 1 240px; flex-wrap: wrap; gap: 4px 6px; }
label { padding: 1px 8px 1px 3px; border: 1px solid var(--rule); border-radius: 5px; cursor: pointer; }
label:has(:checked) { border-color: var(--link); background: var(--stripe); }
dialog { width: 1122px; max-width: 100vw; max-height: 94vh; padding: 0 24px 24px; border: 1px solid var(--rule);
  border-radius: 8px; background: var(--page); color: var(--ink); }
dialog::backdrop { background: #0008; }
dialog header { display: flex; justify-content: space-between; gap: 16px; padding-top: 16px; }
dialog header > a { flex: none; }
dialog h2 { margin-top: 12px; }
dialog .groups th { white-space: normal; overflow-wrap: normal; vertical-align: bottom; }
dialog td:first-child { white-space: nowrap; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 2px 18px; font-size: 14px; }
dd { margin: 0; }
td a { color: inherit; text-decoration-color: var(--muted); }
.table { margin: 12px 0; overflow-x: auto; }
@media screen { #table .table:has(tr:nth-child(200)) { content-visibility: auto; contain-intrinsic-height: auto 600px; } }
table { width: 100%; border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
thead { position: sticky; top: 0; background: var(--page); box-shadow: 0 1px var(--ink); }
@media (min-width: 861px) { #table table:not(:has(th[scope]:nth-child(8))) { width: 50%; } }
th, td { padding: 3px 7px; text-align: right; white-space: nowrap; }
.groups th { padding-bottom: 0; text-align: center; }
.groups span { display: block; border-bottom: 1px solid var(--rule); }
.left { text-align: left; }
td:first-child { white-space: normal; }
main td:first-child { min-width: 11em; }
.red { color: var(--alarm); font-weight: 600; }
tr { background: var(--page); }
tbody tr:nth-child(even of :not([hidden])) { background: var(--stripe); }
th button { padding: 0; border: 0; background: none; color: inherit; font: inherit; cursor: pointer; }
[aria-sort=ascending] button::after { content: " ▲"; font-size: 9px; }
[aria-sort=descending] button::after { content: " ▼"; font-size: 9px; }
#tip { inset: auto; margin: 0; border: 0; max-width: min(380px, 100vw); padding: 6px 10px; border-radius: 5px; background: var(--ink); color: var(--page);
  font-size: 12.5px; white-space: pre-line; pointer-events: none; }
#tip::first-line { font-weight: 600; }
@media screen and (max-width: 860px) {
  #choice { position: static; max-height: none; }
  /* A table scrolls sideways, under the two columns that tell its rows apart. */
  #table :is(td, th):nth-child(-n + 2) { position: sticky; left: 0; background: inherit; }
  #table :is(td, th):first-child { width: 9em; min-width: 9em; max-width: 9em; }
  #table :is(td, th):nth-child(2) { left: 9em; box-shadow: inset -1px 0 var(--muted); }
  /* A line for each ratio. */
  #comparison :is(table, tbody) { display: block; }
  #comparison thead { display: none; }
  #comparison tr { display: grid; grid-template-columns: 1fr 8.6em 5.8em; padding: 3px 0; font-size: 12px; }
  #comparison td { padding: 0 3px; text-align: right; }
  #comparison td:first-child { font-weight: 600; }
  #comparison td:is(:first-child, :nth-child(2), :last-child) { grid-column: 1 / -1; text-align: left; white-space: normal; }
  #comparison td:nth-child(2)::after { content: " ok"; }
  td[data-label]::before { content: attr(data-label); float: left; color: var(--muted); }
}
@media screen and (min-width: 1120px) { #table .table { overflow: visible; width: fit-content; min-width: 100%; } #table thead { top: 40px; } }
@media screen and (max-width: 480px) {
  body { padding: 16px 14px 48px; }
  h1 { font-size: 22px; }
  .lead { font-size: 16px; }
  .notice { margin: 8px 0; padding: 4px 10px; font-size: 13px; }
  .tiles { grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)); gap: 8px; }
  .tile { padding: 8px 10px; }
  .value { font-size: 22px; }
  dialog { padding: 0 12px 12px; }
}
@media print {
  nav, #choice:not(.is-narrowed *), #choice > :not(summary), .live { display: none; }
  #choice { position: static; }
  section > details::details-content { content-visibility: visible; }
  .table { overflow: visible; }
  table { font-size: 8px; }
  th, td { padding: 1px 3px; }
  main td:first-child { min-width: 16em; }
  h2 { break-after: avoid; }
}
`;
