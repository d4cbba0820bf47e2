import { type ComparedName, metricOf } from "../../schema/metrics.js";
import { isOverloaded, type SummarizedCell } from "../cell-summary.js";
import { RULES } from "./comparability.js";
import { type Ranking, sortOut } from "./leaders.js";

// Under a rate the total is the offered load, and here that is the very thing to plot.
const RULES_ACROSS_LOADS = RULES.filter(({ code }) => code !== "offered_load");

/** Of the cells that compare in both figures, those that no other beats in one without losing in the other; and the rest. */
export function frontierOf(
  cells: SummarizedCell[],
  metrics: ComparedName[],
  figuresOf: (cell: SummarizedCell) => number[],
): { frontier: SummarizedCell[]; barred: Ranking["barred"]; outrun: SummarizedCell[] } {
  let rivals = cells.filter(({ summary }) => !isOverloaded(summary));
  const barred: Ranking["barred"] = [];
  for (const metric of metrics) {
    const sorted = sortOut(rivals, metric, RULES_ACROSS_LOADS);
    rivals = sorted.rivals;
    barred.push(...sorted.barred);
  }
  const signs = metrics.map((metric) => (metricOf(metric).better === "higher" ? 1 : -1));
  const scoresOf = (cell: SummarizedCell, handicap = 0) =>
    figuresOf(cell).map((value, at) => Math.log(value) * (signs[at] as number) - handicap);
  const scores = rivals.map((cell) => scoresOf(cell));
  // A cell with lighter work still beats those that it leads by more than that could account for.
  const lighter = barred.filter(({ obstacle }) => obstacle.code === "unequal_work");
  const handicapped = lighter.map(({ cell, obstacle }) => scoresOf(cell, obstacle.explains));
  const beats = (one: number[], other: number[]) =>
    one.every((score, at) => score >= (other[at] as number)) && one.some((score, at) => score !== other[at]);
  const isBeaten = (cell: SummarizedCell, by: number[][]) => by.some((other) => beats(other, scoresOf(cell)));
  const unbeaten = rivals.filter((cell) => !isBeaten(cell, scores));
  const outrun = unbeaten.filter((cell) => isBeaten(cell, handicapped));
  return { frontier: unbeaten.filter((cell) => !outrun.includes(cell)), barred, outrun };
}
