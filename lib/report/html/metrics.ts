import { type CellSummary, shownValue } from "../../analysis/cell-summary.js";
import type { CellComparison } from "../../analysis/compare/comparison.js";
import type { Interval } from "../../analysis/intervals.js";
import { figure } from "../../analysis/words.js";
import {
  appliesTo,
  COMPARED_NAMES,
  type ComparedName,
  METRIC_NAMES,
  type Metric,
  type MetricName,
  metricOf,
  type NameOfShape,
  namesOfShape,
} from "../../schema/metrics.js";
import { unique } from "../../util/collections.js";

/** A metric that the page draws, for text cells or for speech cells. */
export interface ChartedMetric extends Required<Pick<Metric, "label" | "unit" | "better" | "charts">> {
  /** Its name in the exported files. */
  name: string;
  /** Of a figure that each stream has, whose `value` is its median. */
  distribution?: NameOfShape<"streams">;
  headline?: ComparedName;
  value(cell: CellSummary): number | null;
  speech: boolean;
  /** A share is often 0: it names no leader, and where it is 0 throughout it gets no chart. */
  percent?: true;
}

function chartedAs(name: MetricName, speech: boolean): ChartedMetric[] {
  const { label, unit, better, charts, percent, file, of } = metricOf(name, speech);
  if (!charts || !better || !appliesTo(name, speech)) return [];
  function value(cell: CellSummary): number | null {
    const shown = cell.speech === speech ? shownValue(cell, name) : null;
    return typeof shown === "number" ? (percent ? 100 : 1) * shown : (shown?.p50 ?? null);
  }
  const distribution = namesOfShape("streams").find((each) => each === name);
  const headline = COMPARED_NAMES.find((each) => each === name);
  const id = file ?? (speech && !of ? `speech_${name}` : name);
  return [{ name: id, label, unit, better, charts, percent, speech, distribution, headline, value }];
}

/** Text comes before speech, and throughput leads each. */
export const CHARTED_METRICS = [false, true].flatMap((speech) =>
  unique([...namesOfShape("rate"), ...METRIC_NAMES]).flatMap((name) => chartedAs(name, speech)),
);

export const comparedIn = (cell: CellComparison, { headline, speech }: ChartedMetric) =>
  headline && speech === cell.speech ? cell.metrics[headline] : null;

export const capitalized = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);
export const valueLabel = ({ label, distribution }: ChartedMetric): string =>
  distribution ? `median ${label}` : label;
export const axisTitle = ({ label, unit }: ChartedMetric): string => `${capitalized(label)} (${unit})`;
export const withUnit = (value: number, { unit }: ChartedMetric): string => `${figure(value)} ${unit}`;

/** The 95% interval over rounds; null bounds where there is none. */
export function boundsIn(cell: CellSummary, { headline }: ChartedMetric): Pick<Interval, "low" | "high"> {
  return (headline && cell.intervals[headline]) ?? { low: null, high: null };
}
