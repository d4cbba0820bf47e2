import type { SummarizedCell } from "../../../analysis/cell-summary.js";
import { bestBy, unique } from "../../../analysis/collections.js";
import { numeral } from "../../../analysis/words.js";
import { capitalized } from "../metrics.js";
import type { Scene } from "../scene.js";
import { mainWorkload } from "../scene.js";
import type { Chart, ChartRow, Spec } from "./chart.js";
import { ALARM, extentOf, INK, MUTED, quantity, TIP } from "./chart.js";
import type { Excerpt } from "./timeline-rows.js";
import { excerptOf, powerRows, streamRows } from "./timeline-rows.js";

const MAX_TIMELINES = 4;
const READABLE_CONCURRENCY = 32;
const WAITING = "#d0d5db";

/** What the timelines of a report share: the ends of their scales, and their width. */
interface Frame {
  seconds: number;
  watts: number;
  width: number;
}

/** One round of each arm, or of the fastest and the slowest of many, on one time scale. */
export function timelineCharts(scene: Scene): Chart[] {
  const excerpts = chosenCells(scene).map(excerptOf);
  const seconds = Math.max(...excerpts.map((excerpt) => excerpt.seconds));
  const width = excerpts.length === 1 ? 1000 : excerpts.length === 3 ? 265 : 450;
  const readings = excerpts.flatMap(powerRows).flatMap(({ data }) => [data.power_w, data.limit_w]);
  const watts = 1.1 * extentOf([1, ...readings] as (number | null)[])[1];
  return excerpts.map((excerpt, index) => ({
    ...chartOf(scene, excerpt, { seconds, watts, width }),
    id: excerpts.length === 1 ? "round-timeline" : `round-timeline-${index + 1}`,
  }));
}

function chosenCells(scene: Scene): SummarizedCell[] {
  const timed = scene.cells.filter(({ rounds }) => rounds.some(({ seconds }) => seconds > 0));
  const readable = timed.filter(({ settings }) => (settings.concurrency ?? 0) <= READABLE_CONCURRENCY);
  const pool = readable.some(({ settings }) => settings.concurrency !== 1) ? readable : timed;
  const main = mainWorkload(pool.map(({ summary }) => summary));
  const cells = pool.filter(({ summary }) => main.includes(summary));
  if (cells.length <= MAX_TIMELINES) return cells;
  const extreme = (sign: number) => bestBy(cells, ({ summary }) => sign * (summary.requests_per_s ?? 0));
  return unique([extreme(1), extreme(-1)] as SummarizedCell[]);
}

function chartOf(scene: Scene, excerpt: Excerpt, { seconds, watts, width }: Frame): Omit<Chart, "id"> {
  const { cell, round, span, shown, isWave } = excerpt;
  const [streams, power] = [streamRows(excerpt), powerRows(excerpt)];
  const time = (titled: boolean) =>
    quantity("start_s", {
      scale: { domain: [0, seconds], nice: false },
      axis: { title: titled ? "Time since the first send (s)" : null, labels: titled, tickCount: width / 80 },
    });
  const bars = barsView(excerpt, streams, time(power.length === 0), scene.legend.series(cell).color);
  const views = power.length > 0 ? [bars, powerView(time(true), watts)] : [bars];
  const part = `${numeral(shown.length)} of ${numeral(span.rows.length)} streams`;
  return {
    title: `One round of ${scene.legend.name(cell)}`,
    notes: [
      `${capitalized(scene.workload(cell.summary))}${round.repeat === null ? "" : `, repeat ${round.repeat}`}.`,
      round.spans.length > 1 && "Its first wave.",
      `A bar a stream, in order of ${isWave ? `first ${cell.speech ? "audio" : "token"}` : "sending"}.`,
      shown.length < span.rows.length && (isWave ? `${part}, at even steps.` : `The first ${part}.`),
      power.some(({ data }) => data.limit_w !== null) && "Dashed: the power limit.",
    ],
    width: width + 40,
    simulated: cell.simulated,
    rows: [...streams, ...power],
    view: { vconcat: views.map((view) => ({ width, ...view })), spacing: 10 },
  };
}

function barsView({ shown }: Excerpt, rows: ChartRow[], x: Spec, decoding: string): Spec {
  const colors = Object.entries({ waiting: WAITING, decoding, synthesizing: decoding, failed: ALARM }).filter(
    ([kind]) => rows.some(({ data }) => data.kind === kind),
  );
  const color = {
    field: "kind",
    type: "nominal",
    scale: { domain: colors.map(([kind]) => kind), range: colors.map(([, shade]) => shade) },
    legend: { title: null, symbolType: "square" },
  };
  const every = 2 ** Math.max(0, Math.ceil(Math.log2(shown.length / 16)));
  const ticks = shown.map((_, index) => index + 1).filter((place) => place % every === 0);
  const y = {
    field: "place",
    type: "ordinal",
    scale: { paddingInner: shown.length > 64 ? 0.1 : 0.25, paddingOuter: 0.2 },
    axis: { title: "Stream", values: ticks, ticks: false, domain: false, labelPadding: 6 },
  };
  const cross = {
    transform: [{ filter: { field: "kind", equal: "failed" } }],
    mark: { type: "text", text: "×", color: ALARM, fontSize: 14, fontWeight: "bold", dx: 5 },
    encoding: { x: { ...x, field: "end_s" } },
  };
  return {
    transform: [{ filter: "datum.kind !== 'power'" }],
    height: Math.min(340, 40 + 16 * shown.length),
    encoding: { y, ...TIP },
    layer: [{ mark: "bar", encoding: { x, x2: { field: "end_s" }, color } }, cross],
  };
}

function powerView(x: Spec, watts: number): Spec {
  const y = (field: string) =>
    quantity(field, {
      scale: { domain: [0, watts], nice: false },
      axis: { title: "GPU power (W)", tickCount: 3 },
    });
  const detail = { field: "gpu" };
  return {
    transform: [{ filter: { field: "kind", equal: "power" } }],
    height: 90,
    encoding: { x },
    layer: [
      {
        mark: { type: "line", color: MUTED, strokeWidth: 1, strokeDash: [4, 3], aria: false },
        encoding: { y: y("limit_w"), detail },
      },
      {
        mark: { type: "line", color: INK, strokeWidth: 1.4, aria: false },
        encoding: { y: y("power_w"), detail },
      },
      { mark: { type: "circle", color: INK, size: 8, opacity: 1 }, encoding: { y: y("power_w"), ...TIP } },
    ],
  };
}
