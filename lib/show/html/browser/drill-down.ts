import { type ComparedName, figureOf } from "../../../figures/table.js";
import type { CellSummary } from "../../../judge/cell.js";
import { unique } from "../../../util/collections.js";
import { plural } from "../../../util/text.js";
import { figure, numeral } from "../../../util/words.js";
import { quotedName } from "../../shown.js";
import type { GridColumn } from "../../text/grid.js";
import { joined } from "../../text/layout.js";
import { ChartedCells, type PageData } from "../charted-cells.js";
import { roundChart } from "../charts/timeline.js";
import { html, type Markup } from "../markup.js";
import type { RoundDetail, StreamDetail, StreamFields } from "../round-details.js";
import { table } from "../table.js";
import { addressOf, go, type View } from "./address.js";
import { showCharts } from "./figures.js";

const dialog = document.querySelector("dialog") as HTMLDialogElement;
let shown = "";

/** A cell's rounds, a round's streams, or one stream, in a dialog over the page. */
export function showOpened(data: PageData, view: View, room: number): void {
  const { choice } = view;
  const wanted = view.cell ? `${room} ${addressOf(view)}` : "";
  if (wanted === shown) return;
  shown = wanted;
  const chosen = new ChartedCells(data, room);
  const cell = view.cell && chosen.find(view.cell);
  if (!cell) {
    dialog.close();
    return;
  }
  const { rounds } = chosen.detail(cell);
  const round = rounds[view.round ?? -1];
  const stream = round?.streams.find(({ place }) => place === view.stream);
  const at = (round?: number, stream?: number) => addressOf({ choice, cell, round, stream });
  const steps = [
    [joined([chosen.legend.name(cell), chosen.workload(cell)], ", "), at()],
    ...(round ? [[roundName(round, view.round as number), at(view.round)]] : []),
    ...(round && stream ? [[streamName(stream, round), ""]] : []),
  ];
  const content = stream
    ? streamPart(stream)
    : round
      ? roundPart(round, (place) => at(view.round, place))
      : cellPart(cell, rounds, at);
  dialog.innerHTML =
    html`<header><span>${steps.slice(0, -1).map(([name, address]) => html`<a href="${address}">${name}</a> › `)}</span>
<a href="${addressOf({ choice })}">Close</a></header>
<h2 id="opened" tabindex="-1">${cell.simulated && "SIMULATED: "}${steps.at(-1)?.[0]}</h2>${content}`.source;
  dialog.setAttribute("aria-labelledby", "opened");
  dialog.oncancel = () => go({ choice });
  dialog.onclick = ({ target, offsetX: x, offsetY: y }) =>
    target === dialog &&
    (x < 0 || y < 0 || x > dialog.offsetWidth || y > dialog.offsetHeight) &&
    go({ choice });
  if (!dialog.open) dialog.showModal();
  dialog.querySelector("h2")?.focus();
  dialog.scrollTop = 0;
  const chart = round && !stream && roundChart(chosen, cell, view.round as number);
  if (chart) showCharts(dialog.querySelector("[data-charts]") as HTMLElement, [chart]);
}

const roundName = ({ repeat }: RoundDetail, at: number): string =>
  repeat === null ? `round ${at + 1}` : `repeat ${repeat}`;

const streamName = (
  { place, bar, fields: { stream_index, turn } }: StreamDetail,
  round: RoundDetail,
): string =>
  bar && round.timeline?.order === "session"
    ? `session ${bar.row}, turn ${turn}`
    : `stream ${stream_index ?? place}${turn ? `, turn ${turn}` : ""}`;

const right = (title: string, group?: string): GridColumn => ({ title, group, align: "right" });
const orDash = (value: number | null | undefined): string => (value == null ? "-" : figure(value));

function cellPart(cell: CellSummary, rounds: RoundDetail[], at: (round: number) => string): Markup {
  const names = unique(rounds.flatMap(({ values }) => Object.keys(values) as ComparedName[])).filter((name) =>
    rounds.some(({ values }) => values[name] != null),
  );
  const columns: GridColumn[] = [
    { title: "round", align: "left" },
    right("ok/total"),
    right("s", "length"),
    ...names.map((name) => right(figureOf(name, cell.speech).unit, quotedName(name, cell.speech))),
    right("started (UTC)"),
  ];
  const rows = rounds.map((round, place) => ({
    href: at(place),
    texts: [
      roundName(round, place),
      `${round.ok}/${round.count}`,
      orDash(round.seconds),
      ...names.map((name) => orDash(round.values[name])),
      round.startedAt?.slice(5, 19).replace("T", " ") ?? "-",
    ],
    styles: [undefined, round.ok < round.count ? ("red" as const) : undefined],
  }));
  return html`<p>${numeral(cell.ok)} of ${plural(cell.streams, "stream")} ok, in ${plural(rounds.length, "round")}.</p>
<ul>${cell.findings.map(({ code, message }) => html`<li><code>${code}</code> ${message}</li>`)}</ul>
${table({ columns, rows })}
<p class="remark">The cell's intervals rest on these values.${cell.sampling.while_sending && " They leave out the opening burst and the drain."} Click a round to see its streams.</p>`;
}

const LISTED = [
  "wave",
  "ttft_ms",
  "decode_tok_s",
  "total_s",
  "prompt_tokens",
  "cached_tokens",
  "completion_tokens",
  "audio_seconds",
  "rtf",
] as const;

function roundPart(round: RoundDetail, at: (stream: number) => string): Markup {
  const { streams, count } = round;
  const names = LISTED.filter((name) => streams.some(({ fields }) => fields[name]));
  const textOf = (value: number | undefined) =>
    Number.isInteger(value) ? numeral(value as number) : orDash(value);
  const outcomeOf = ({ error_kind, finish_reason }: StreamFields) =>
    error_kind ? `failed: ${error_kind}` : (finish_reason ?? "ok");
  const rows = streams.map((stream) => ({
    href: at(stream.place),
    texts: [
      streamName(stream, round),
      outcomeOf(stream.fields),
      ...names.map((name) => textOf(stream.fields[name])),
    ],
    styles: [undefined, stream.fields.error_kind ? ("red" as const) : undefined],
  }));
  const columns: GridColumn[] = [
    { title: "stream", align: "left" },
    { title: "ended by", align: "left" },
    ...names.map((name) => right(name)),
  ];
  return html`<div data-charts></div>
${streams.length < count && html`<p class="notice">These are ${numeral(streams.length)} of its ${numeral(count)} streams: those of the timeline, failed ones and the slowest. The run's <code>streams.jsonl</code> has all.</p>`}
${table({ columns, rows })}`;
}

const streamPart = ({ fields }: StreamDetail): Markup =>
  html`${fields.error_kind && html`<p class="red">This stream failed, and counts in no latency and no output.</p>`}
<dl>${Object.entries(fields).map(([name, value]) => html`<dt><code>${name}</code></dt><dd>${typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(7)) : value}</dd>`)}</dl>
<p class="remark">These are fields of its line in <code>streams.jsonl</code>.</p>`;
