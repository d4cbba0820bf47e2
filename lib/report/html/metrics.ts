import type { CellSummary } from "../../analysis/cell-summary.js";
import type { DistributionName, HeadlineName } from "../../analysis/metrics.js";
import { figure } from "../../analysis/words.js";
import { SPEECH_METRICS } from "./speech-metrics.js";

/** What the page needs to know of a figure. A new one gets its charts by joining `METRICS`. */
export interface Metric {
  /** Its name in the summary, and in the names of exported files. */
  name: string;
  /** As it stands inside a sentence. */
  label: string;
  unit: string;
  better: "lower" | "higher";
  /** Of a figure that each stream has. It is charted as a distribution, and `value` is its median. */
  distribution?: DistributionName;
  /** Of a figure that has an interval over rounds, and that `compare` judges. */
  headline?: HeadlineName;
  value(cell: CellSummary): number | null;
  /** What it is charted against. */
  against: ("load" | "cap")[];
  /** It is a figure of speech cells, and of no others. */
  speech?: boolean;
  /** It names no leader, and where it is 0 throughout it gets no chart. */
  isOftenZero?: boolean;
}

const perStream = (name: DistributionName) => ({
  name,
  distribution: name,
  value: (cell: CellSummary) => cell[name]?.p50 ?? null,
});

const TEXT_METRICS: Metric[] = [
  {
    name: "output_tok_s",
    headline: "output_tok_s",
    label: "total throughput",
    unit: "tok/s",
    better: "higher",
    value: (cell) => cell.output_tok_s,
    against: ["load", "cap"],
  },
  {
    ...perStream("ttft_ms"),
    headline: "ttft_ms",
    label: "time to first token",
    unit: "ms",
    better: "lower",
    against: ["load"],
  },
  {
    ...perStream("decode_tok_s"),
    headline: "decode_tok_s",
    label: "decode speed",
    unit: "tok/s a stream",
    better: "higher",
    against: ["load"],
  },
  {
    ...perStream("total_s"),
    label: "reply time",
    unit: "s",
    better: "lower",
    // It stands in for TTFT where replies are not streamed.
    value: (cell) => (cell.ttft_ms ? null : (cell.total_s?.p50 ?? null)),
    against: ["load"],
  },
  {
    name: "j_per_token",
    headline: "j_per_token",
    label: "GPU energy",
    unit: "J/token",
    better: "lower",
    value: (cell) => cell.power?.j_per_token ?? null,
    against: ["cap"],
  },
];

export const isFigureOf = (metric: Metric, cell: { speech: boolean }): boolean =>
  Boolean(metric.speech) === cell.speech;

export const METRICS = [...TEXT_METRICS, ...SPEECH_METRICS].map(
  (metric): Metric => ({
    ...metric,
    value: (cell) => (isFigureOf(metric, cell) ? metric.value(cell) : null),
  }),
);

export const capitalized = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);
export const valueLabel = ({ label, distribution }: Metric): string =>
  distribution ? `median ${label}` : label;
export const axisTitle = ({ label, unit }: Metric): string => `${capitalized(label)} (${unit})`;
export const withUnit = (value: number, { unit }: Metric): string => `${figure(value)} ${unit}`;

/** The 95% interval over rounds; null bounds where there is none. */
export function boundsIn(
  cell: CellSummary,
  { headline }: Metric,
): { low: number | null; high: number | null } {
  const interval = headline && cell.intervals[headline];
  return { low: interval?.low ?? null, high: interval?.high ?? null };
}
