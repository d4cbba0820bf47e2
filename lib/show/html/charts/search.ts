import { quotedValue } from "../../../figures/cell-summary.js";
import { type ComparedName, figureOf, mainFigures } from "../../../figures/table.js";
import type { CellSummary } from "../../../judge/cell.js";
import type { Search, SearchProbe } from "../../../judge/searches.js";
import { LOAD_LEVELS } from "../../../read/settings.js";
import { unique } from "../../../util/collections.js";
import { printable } from "../../../util/terminal.js";
import { clip, plural } from "../../../util/text.js";
import { capitalized, figure, percent } from "../../../util/words.js";
import { namedSearches } from "../../text/search-sentences.js";
import { levelText } from "../../text/search-words.js";
import type { ChartedCells } from "../charted-cells.js";
import { logarithmic, quantity, spansOver } from "./channels.js";
import { ALARM, type Chart, type ChartRow, cellData, FAINT, INK, once, type Spec, TIP } from "./chart.js";
import { type PanelGrid, panelGrid } from "./panels.js";

const MAX_OPEN = 4;
const AXES = {
  rate: "Offered load (requests/s)",
  concurrency: "Concurrent streams",
  power_cap_w: "Power cap (W)",
  clock_mhz: "Locked clock (MHz)",
};
const KINDS = {
  "met the SLO": ["#0072b2", "circle"],
  "missed it": [ALARM, "cross"],
  overloaded: ["#e69f00", "triangle-up"],
  probe: ["#0072b2", "circle"],
  "left alone": [INK, "diamond"],
} as const;

/** What goes on the y axis, and the limit that it is held to. */
interface Shown {
  name: string;
  label: string;
  unit: string;
  value(cell: CellSummary): number | null | undefined;
  limit?: [value: number, words: string];
}

function figuresOf(
  { slo, over, max_slowdown, trial, probes }: Search,
  speech: boolean,
  cellOf: (probe: SearchProbe) => CellSummary | undefined,
): Shown[] {
  const overRounds = (name: ComparedName): Shown => ({
    name,
    label: figureOf(name, speech).label,
    unit: figureOf(name).unit,
    value: (cell) => quotedValue(cell, name),
  });
  const figures: Shown[] = LOAD_LEVELS.some((name) => name === over)
    ? []
    : [overRounds(mainFigures({ speech }).energy)];
  const limits = [
    [slo?.ttft_ms, "ttft_p95_ms", `p95 ${figureOf("ttft_ms", speech).label}`, "ms"],
    [slo?.decode_tok_s, "decode_p5_tok_s", "p5 decode speed", "tok/s"],
    [slo?.total_s, "total_p95_s", "p95 reply time", "s"],
    [slo?.itl_ms, "itl_max_p95_ms", "p95 longest gap", "ms"],
  ] as const;
  for (const [limit, name, label, unit] of limits)
    if (limit)
      figures.push({ name, label, unit, value: (cell) => cell.goodput?.[name], limit: [limit, "the SLO"] });
  if (max_slowdown && trial) {
    const speed = overRounds(trial.slowdown.figure);
    const free = speed.value(cellOf(probes.at(-1) as SearchProbe) as CellSummary) as number;
    const sign = figureOf(trial.slowdown.figure).better === "higher" ? 1 : -1;
    figures.push({
      ...speed,
      limit: [free * (1 - max_slowdown) ** sign, `${percent(max_slowdown)} slower than left alone`],
    });
  }
  return figures;
}

/** Every probe of each search, against what the answer hangs on. */
export function searchCharts(chosen: ChartedCells): Chart[] {
  const cellOf = (probe: SearchProbe) => chosen.find(probe);
  // A search is chosen whole, or not at all.
  const searches = [...namedSearches(chosen.summary).entries()].filter(([, { search }]) =>
    search.probes.some(cellOf),
  );
  return searches.flatMap(([index, { search, cell, name }], place) =>
    figuresOf(search, cell?.speech === true, cellOf).flatMap((shown) => {
      const rows = search.probes.flatMap((probe) => rowOf(search, probe, cellOf(probe), shown));
      if (rows.length === 0) return [];
      const who = clip(printable(name), 52);
      return {
        ...chartOf(search, rows, shown, who, panelGrid(1, chosen.room)),
        id: `search-${index + 1}-${shown.name}`,
        foldedAs: place < MAX_OPEN ? undefined : `${who}: ${shown.label}`,
      };
    }),
  );
}

function rowOf(
  search: Search,
  probe: SearchProbe,
  cell: CellSummary | undefined,
  shown: Shown,
): ChartRow | [] {
  const { level, rounds, fresh_rounds, outcome, meets_slo, share, trend } = probe;
  const [x, y] = [level ?? search.free_level, cell && shown.value(cell)];
  if (!cell || !x || !y) return [];
  const judged =
    trend === "growing" || trend === "doubtful" ? "overloaded" : meets_slo ? "met the SLO" : "missed it";
  const kind: keyof typeof KINDS = level === null ? "left alone" : search.slo ? judged : "probe";
  const best = level !== null && level === search.best;
  return {
    data: {
      ...cellData(cell),
      [search.over]: level,
      [shown.name]: y,
      rounds,
      fresh_rounds,
      outcome,
      share,
      best,
    },
    look: { x, y, kind, size: 40 * Math.sqrt(rounds) },
    tip: [
      level === null
        ? `left alone: up to ${levelText(search.over, Math.round(x))}`
        : levelText(search.over, level),
      `${shown.label} ${figure(y)} ${shown.unit}`,
      `${plural(rounds, "round")}${fresh_rounds > 0 ? `, ${fresh_rounds} of them to confirm` : ""}`,
      ...(share === null ? [] : [`${percent(share)} good streams`]),
    ],
  };
}

function chartOf(
  { over, best, lowest_failed }: Search,
  rows: ChartRow[],
  shown: Shown,
  who: string,
  { width, height, across }: PanelGrid,
): Omit<Chart, "id"> {
  const valuesOf = (name: string): number[] => rows.map(({ look }) => look[name] as number);
  const [limit, limitWords] = shown.limit ?? [];
  const channel = (field: string, values: number[], title: string): Spec =>
    quantity(
      field,
      spansOver(values, 7)
        ? logarithmic(values, title)
        : {
            scale: { zero: false, nice: false, padding: 18 },
            axis: { title, tickCount: 5, grid: field === "y" },
          },
    );
  const ys = [...valuesOf("y"), ...(limit ? [limit] : [])];
  const [x, y] = [
    channel("x", valuesOf("x"), AXES[over]),
    channel("y", ys, `${capitalized(shown.label)} (${shown.unit})`),
  ];
  const kinds = unique(rows.map(({ look }) => look.kind as keyof typeof KINDS));
  const byKind = (at: 0 | 1): Spec => ({
    field: "kind",
    type: "nominal",
    scale: { domain: kinds, range: kinds.map((kind) => KINDS[kind][at]) },
    legend: { title: null, columns: kinds.length },
  });
  const hasBand = best !== null && lowest_failed !== null;
  const ofBest = { transform: [{ filter: "datum.best" }], encoding: { x, y } };
  const layer = [
    hasBand && {
      transform: once({ x: best, end: lowest_failed }),
      mark: { type: "rect", color: FAINT, aria: false },
      encoding: { x, x2: { field: "end" } },
    },
    limit && {
      transform: once({ y: limit }),
      mark: { type: "rule", color: ALARM, strokeDash: [5, 3], aria: false },
      encoding: { y },
    },
    {
      mark: { type: "point", filled: true, opacity: 0.85 },
      encoding: {
        x,
        y,
        color: byKind(0),
        shape: byKind(1),
        size: { field: "size", type: "quantitative", scale: null },
        ...TIP,
      },
    },
    { ...ofBest, mark: { type: "point", size: 420, color: INK, strokeWidth: 1.1, opacity: 1, aria: false } },
  ];
  return {
    title: `Search of ${who}: ${shown.label}`,
    notes: [
      "A point is all rounds at one level, and grows with their number.",
      rows.some(
        ({ data }) => data.share !== null && data.fresh_rounds && data.fresh_rounds !== data.rounds,
      ) && "Where a level got rounds to confirm it, only those decide its mark.",
      best !== null && `Ring: the answer, ${levelText(over, best)}.`,
      hasBand && "Band: where the highest load lies.",
      !!limitWords && `Red dashes: ${limitWords}.`,
      [valuesOf("x"), ys].some((values) => spansOver(values, 7)) && "An axis that spans much is logarithmic.",
    ],
    width: across,
    rows,
    view: { width, height, layer: layer.filter(Boolean) },
  };
}
