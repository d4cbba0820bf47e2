import { quotedValue, valueIn } from "../../figures/cell-summary.js";
import type { Interval } from "../../figures/estimate.js";
import type { Figure } from "../../figures/figure.js";
import {
  appliesTo,
  COMPARED_NAMES,
  type ComparedName,
  FIGURE_NAMES,
  type FigureName,
  figureOf,
  type NameWith,
  namesWhere,
} from "../../figures/table.js";
import type { CellSummary } from "../../judge/cell.js";
import type { CellRef } from "../../read/run.js";
import { unique } from "../../util/collections.js";
import { capitalized, figure } from "../../util/words.js";
import type { CellComparison } from "../comparison.js";
import { shownValue } from "../shown.js";

/** A metric that the page draws, for text cells or for speech cells. */
export interface ChartedMetric extends Required<Pick<Figure, "label" | "unit" | "better" | "charts">> {
  /** Its name in the exported files. */
  name: string;
  /** Of a figure that each stream has, whose `value` is its median. */
  distribution?: NameWith<{ shape: "streams" }>;
  headline?: ComparedName;
  value(cell: CellSummary): number | null;
  speech: boolean;
  /** A share is often 0: it names no leader, and where it is 0 throughout it gets no chart. */
  percent?: true;
}

function chartedAs(name: FigureName, speech: boolean): ChartedMetric[] {
  const { label, unit, better, charts, percent, file, of } = figureOf(name, speech);
  if (!charts || !better || !appliesTo(name, speech)) return [];
  function value(cell: CellSummary): number | null {
    const read = charts?.includes("speed") ? valueIn : shownValue;
    const shown = cell.speech === speech ? read(cell, name) : null;
    return typeof shown === "number" ? (percent ? 100 : 1) * shown : (shown?.p50 ?? null);
  }
  const distribution =
    figureOf(name).shape === "streams" ? (name as ChartedMetric["distribution"]) : undefined;
  const headline = COMPARED_NAMES.find((each) => each === name);
  const id = file ?? (speech && !of ? `speech_${name}` : name);
  return [{ name: id, label, unit, better, charts, percent, speech, distribution, headline, value }];
}

/** Text comes before speech, and throughput leads each. */
export const CHARTED_METRICS = [false, true].flatMap((speech) =>
  unique([...namesWhere(({ shape }) => shape === "rate"), ...FIGURE_NAMES]).flatMap((name) =>
    chartedAs(name, speech),
  ),
);

/** What a frontier chart sets against each other. */
export interface Frontier {
  id: string;
  total: ChartedMetric;
  latency: ChartedMetric;
}

const AGAINST_LOAD = CHARTED_METRICS.filter(({ charts, headline }) => headline && charts.includes("load"));
const against = (totals: ChartedMetric[], latencies: ChartedMetric[]): Frontier[] =>
  totals.flatMap((total) =>
    latencies.map((latency) => ({ id: `${total.name}-by-${latency.name}`, total, latency })),
  );

/** Throughput for each GPU, kW or dollar against one user's speed, then the total against each figure that one stream sees. */
export const FRONTIERS = [
  ...against(
    CHARTED_METRICS.filter(({ charts }) => charts.includes("speed")),
    AGAINST_LOAD.filter(({ headline }) => headline === "user_tok_s" || headline === "decode_tok_s"),
  ),
  ...against(
    AGAINST_LOAD.filter(({ headline }) => figureOf(headline as ComparedName).shape === "rate"),
    AGAINST_LOAD.filter(({ distribution }) => distribution),
  ),
];

/** The candidate's cell in the summary. Of several runs, the first stands for all. */
export const candidateOf = ({ arm, cell, candidate }: CellComparison): CellRef => ({
  run_id: candidate.run_ids[0] ?? null,
  arm,
  cell,
});

export const comparedIn = (cell: CellComparison, { headline, speech }: ChartedMetric) =>
  headline && speech === cell.speech ? cell.metrics[headline] : null;

export const valueLabel = ({ label, distribution }: ChartedMetric): string =>
  distribution ? `median ${label}` : label;
export const axisTitle = ({ label, unit }: ChartedMetric): string => `${capitalized(label)} (${unit})`;
export const withUnit = (value: number, { unit }: ChartedMetric): string => `${figure(value)} ${unit}`;

/**
 * The 95% interval; null bounds where there is none. That of a closed loop leaves out the drain, and would miss a
 * point that holds it, so there the point gets its margin.
 */
export function boundsIn(
  cell: CellSummary,
  { headline }: Pick<ChartedMetric, "headline">,
): Pick<Interval, "low" | "high"> {
  const interval = headline && cell.intervals[headline];
  if (!interval?.low || !interval.high) return { low: null, high: null };
  const shift = cell.sampling.while_sending
    ? (quotedValue(cell, headline as ComparedName) as number) / interval.estimate
    : 1;
  return { low: shift * interval.low, high: shift * interval.high };
}
