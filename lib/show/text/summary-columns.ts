import { valueIn } from "../../figures/cell-summary.js";
import type { Columns, Quantile } from "../../figures/figure.js";
import { halfWidthOf } from "../../figures/sampling.js";
import { type ComparedName, FIGURE_NAMES, figureOf } from "../../figures/table.js";
import type { CellSummary } from "../../judge/cell.js";
import { unique } from "../../util/collections.js";
import type { Distribution } from "../../util/distribution.js";
import { factorText, figure, numeral, percent, WIDE_MARGIN } from "../../util/words.js";
import { shownValue } from "../shown.js";
import type { GridColumn } from "./grid.js";

/** A column of figures. It is shown when some cell has one, and null is shown as a dash. */
export interface FigureColumn extends GridColumn {
  text(cell: CellSummary): string | null;
}

/** A tail needs enough streams for one of them to lie beyond it. */
const STREAMS_NEEDED = { min: 1, p50: 1, p90: 10, p99: 100 } as const;

type Shown = Distribution | number | null | undefined;

/** One column for a number, or one for each quantile of a distribution. */
function columnsOf(
  group: string,
  titles: string | Quantile[],
  read: (cell: CellSummary) => Shown,
  show = figure,
): FigureColumn[] {
  return [titles].flat().map((title) => ({
    group,
    title,
    align: "right",
    text(cell) {
      const value = read(cell) ?? null;
      if (value === null || typeof value === "number") return value === null ? null : show(value);
      return value.count < STREAMS_NEEDED[title as Quantile] ? null : show(value[title as Quantile]);
    },
  }));
}

function marginColumns(group: string, name: ComparedName): FigureColumn[] {
  const margin = ({ intervals }: CellSummary): number | null => halfWidthOf(intervals[name]);
  return columnsOf(group, "±", margin, (share) =>
    share < WIDE_MARGIN ? percent(share) : `×${factorText(share)}`,
  );
}

export function figureColumns(
  table: Columns["table"],
  speech: boolean,
  cells: CellSummary[],
): FigureColumn[] {
  const scopes = unique(cells.flatMap(({ power }) => (power ? [power.scope] : [])));
  const placed = FIGURE_NAMES.flatMap((name) => {
    const { columns, shape, within, compared, when, percent: isShare } = figureOf(name, speech);
    if (columns?.table !== table) return [];
    // Beside an arm with several cards, one with a single card has its figure too.
    const isEverywhere =
      columns.always || (when === "several_gpus" && cells.some((cell) => shownValue(cell, name)));
    const read = (cell: CellSummary): Shown => (isEverywhere ? valueIn : shownValue)(cell, name);
    // A meter's figures never share a column with a GPU's, or with those of another scope.
    const inScope = (scope: string | null) =>
      columnsOf(table === "main" ? (scope ?? columns.group) : columns.group, columns.titles, (cell) =>
        cell.power?.scope === scope ? read(cell) : null,
      );
    const own =
      within === "power"
        ? scopes.flatMap(inScope)
        : columnsOf(
            columns.group,
            columns.titles,
            read,
            isShare ? percent : figureOf(name).unit === "requests" ? numeral : figure,
          );
    if (shape === "rate" && compared) own.push(...marginColumns(columns.group, name as ComparedName));
    return { place: columns.place, own };
  });
  return placed.sort((a, b) => a.place - b.place).flatMap(({ own }) => own);
}

/** The main columns' medians, under their units to save room; the p90 of the wait; and the share that met the SLO. */
export function briefColumns(cells: CellSummary[], speech: boolean): FigureColumn[] {
  const wait = figureOf("ttft_ms", speech).columns?.group;
  const columns = figureColumns("main", speech, cells).flatMap((column) => {
    if (column.group === wait) return column.title === "p99" ? [] : column;
    if (!(column.title in STREAMS_NEEDED)) return column;
    const [group, title = "p50"] = column.group?.split(" ") ?? [];
    return column.title === "p50" ? { ...column, group, title } : [];
  });
  return [...columns, ...columnsOf("within", "SLO", (cell) => cell.goodput?.share, percent)];
}

/** Figures that only some runs have, which go in a second table. */
export function extraColumns(cells: CellSummary[], speech: boolean): FigureColumn[] {
  const headers = unique(cells.flatMap(Object.keys)).filter((name): name is `header_${string}` =>
    name.startsWith("header_"),
  );
  const titleOf = (header: string) => header.replace(/^header_(server-timing)_(.*)/, "$1 $2 ms").slice(0, 40);
  return [
    ...figureColumns("extra", speech, cells),
    ...columnsOf(speech ? "first audio ms" : "TTFT ms", "p95", (cell) => cell.goodput?.ttft_p95_ms),
    ...columnsOf("decode tok/s", "p5", (cell) => cell.goodput?.decode_p5_tok_s),
    ...columnsOf("reply s", "p95", (cell) => cell.goodput?.total_p95_s),
    ...columnsOf("longest gap ms", "p95", (cell) => cell.goodput?.itl_max_p95_ms),
    ...columnsOf("within the SLO", "share", (cell) => cell.goodput?.share, percent),
    ...columnsOf("within the SLO", "req/s", (cell) => cell.goodput?.requests_per_s),
    ...columnsOf("within the SLO", "tok/s", (cell) => cell.goodput?.output_tok_s),
    ...headers.flatMap((name) => columnsOf(titleOf(name), ["p50", "p90"], (cell) => cell[name])),
  ];
}

export const OK_COLUMN: FigureColumn = {
  title: "ok/total",
  align: "right",
  text: (cell) => `${cell.ok}/${cell.streams}`,
};

/** Short titles for the workload settings that tell rows apart. */
export const SETTING_TITLES: Record<string, string> = {
  concurrency: "conc",
  prompt_length: "prompt",
  max_tokens: "output",
  duration_s: "secs",
  warm_state: "state",
  prefix_cache: "cache",
  shared_prefix_length: "shared",
  text_length: "text",
  prompt_length_range: "prompts",
  max_tokens_range: "outputs",
  think_time_s: "think s",
  think_time_s_range: "think s",
  turn_length: "turn",
  shared_prefixes: "prefixes",
  context_depth: "depth",
  length_scale: "scale",
};

export const settingText = (value: unknown): string =>
  typeof value === "number" ? numeral(value) : String(value ?? "-");
