import { type CellFigures, valueIn } from "../figures/cell-summary.js";
import type { Figure } from "../figures/figure.js";
import { type FigureName, figureOf } from "../figures/table.js";
import type { Distribution } from "../util/distribution.js";
import { figure } from "../util/words.js";

const TELLS: Record<
  NonNullable<Figure["when"]>,
  (cell: CellFigures, value: Distribution | number) => boolean
> = {
  no_ttft: (cell) => !cell.speech && (cell.ttft_ms === null || cell.tool_call_share !== null),
  thinks_first: ({ ttfa_ms, ttft_ms }) => (ttfa_ms?.p50 ?? 0) > 1.01 * (ttft_ms?.p50 ?? 0),
  cold: (cell) => cell.warm_state === "cold",
  stalls: (cell) => Boolean(cell.stalled_share),
  all_whole: ({ intervals }) => intervals.task_s !== null,
  own_lengths: ({ intervals }) => intervals.answer_s !== null,
  several_gpus: ({ gpu_count }) => Number(gpu_count) > 1,
  positive: (_, value) => value !== 0,
};

/** A figure for tables and charts: null where it is unknown or tells nothing. */
export function shownValue(cell: CellFigures, name: FigureName): Distribution | number | null {
  const [{ when }, value] = [figureOf(name), valueIn(cell, name)];
  return value === null || (when && !TELLS[when](cell, value)) ? null : value;
}

/** As it stands inside a sentence about its one number. */
export function quotedName(name: FigureName, speech: boolean, short = true): string {
  const { shape, label } = figureOf(name, speech);
  return `${shape === "streams" ? "median " : ""}${short ? label.replace("time to first token", "TTFT") : label}`;
}

export const withItsUnit = (value: number, name: FigureName): string =>
  `${figure(value)} ${figureOf(name).unit.replace(/ a stream$/, "")}`;
