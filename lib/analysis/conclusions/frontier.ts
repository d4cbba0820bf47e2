import { type ComparedName, metricOf } from "../../schema/metrics.js";
import { isOverloaded, type SummarizedCell } from "../cell-summary.js";
import { RULES } from "./comparability.js";
import { sortOut } from "./leaders.js";

// Under a rate the total is the offered load, and here that is the very thing to plot.
const RULES_ACROSS_LOADS = RULES.filter(({ code }) => code !== "offered_load");

/** Of the cells that compare in both figures, those that no other beats in one without losing in the other. */
export function frontierOf(
  cells: SummarizedCell[],
  metrics: ComparedName[],
  figuresOf: (cell: SummarizedCell) => number[],
): SummarizedCell[] {
  const steady = cells.filter(({ summary }) => !isOverloaded(summary));
  const rivals = metrics.reduce((left, metric) => sortOut(left, metric, RULES_ACROSS_LOADS).rivals, steady);
  const signs = metrics.map((metric) => (metricOf(metric).better === "higher" ? 1 : -1));
  const scores = rivals.map((cell) => figuresOf(cell).map((value, at) => value * (signs[at] as number)));
  const beats = (one: number[], other: number[]) =>
    one.every((score, at) => score >= (other[at] as number)) && one.some((score, at) => score !== other[at]);
  return rivals.filter((_, at) => !scores.some((other) => beats(other, scores[at] as number[])));
}
