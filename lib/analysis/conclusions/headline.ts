import {
  CHAR_NAMES,
  COMPARED_NAMES,
  type ComparedName,
  metricOf,
  namesOfShape,
} from "../../schema/metrics.js";
import { unique } from "../../util/collections.js";
import { mainWorkload, type SummarizedCell, shownValue } from "../cell-summary.js";
import { type Interval, intervalOf } from "../intervals.js";
import { type CellRef, cellRef } from "../labels.js";
import { estimateOver, halfWidthOf } from "../sampling.js";
import { type Ranking, rank, type Standing } from "./leaders.js";

/** Who leads by one figure, under the workload that speaks for the run. */
export interface Headline {
  metric: ComparedName;
  /** Those that cannot be told from the one that measured best, which comes first. Empty where none compare. */
  leaders: CellRef[];
  /** How many arms compare in this figure. */
  rivals: number;
  /** The first leader's figure, and the half-width of its 95% interval as a share. */
  value: number | null;
  half_width: number | null;
  /** It is a closed loop's, without the opening burst and the drain. */
  while_sending: boolean;
  /** Without intervals, a lead may be chance. */
  has_intervals: boolean;
  /** The best of the arms that are shown to be behind. */
  next: (CellRef & { value: number }) | null;
  left_out: (CellRef & { reason: string })[];
  /** Where a leader is ahead over pooled streams, yet shown to be behind round by round: the arm that beats it. */
  ahead_by_rounds: CellRef | null;
}

const FIGURES = unique([...namesOfShape("rate"), ...COMPARED_NAMES]).filter(
  (name) => metricOf(name).compared && metricOf(name).shape !== "tail",
) as ComparedName[];

/** Reads the cells' findings, so it comes after them. */
export function headlinesOf(all: SummarizedCell[]): Headline[] {
  const main = new Set(mainWorkload(all.map(({ summary }) => summary)));
  const cells = all.filter(({ summary }) => main.has(summary));
  const rankings = new Map(FIGURES.map((name) => [name as string, rank(cells, name)]));
  const isBarred = (name: string, code: string) => {
    const { standings, barred } = rankings.get(name) as Ranking;
    return standings.length === 0 && barred.some(({ obstacle }) => obstacle.code === code);
  };
  // Where tokens differ, no arm leads in them, and characters take their place.
  const names = FIGURES.filter((name) => !CHAR_NAMES.includes(name) && !isBarred(name, "offered_load")).map(
    (name) => {
      const { inChars } = metricOf(name);
      return inChars && isBarred(name, "unequal_work") && !isBarred(inChars, "unequal_work") ? inChars : name;
    },
  ) as ComparedName[];
  return names
    .map((name) => headlineOf(name, rankings.get(name) as Ranking))
    .filter(({ leaders, left_out }) => leaders.length + left_out.length > 0);
}

const isWindowed = ({ judgedValues, roundValues }: SummarizedCell): boolean => judgedValues !== roundValues;

function headlineOf(
  metric: ComparedName,
  { standings, leaders: ranked, barred, hasIntervals }: Ranking,
): Headline {
  // The table's own figure, unless the ranking rests on a part of the rounds.
  function figureOf({ cell, value }: Standing): number {
    const shown = isWindowed(cell) ? null : shownValue(cell.summary, metric);
    return typeof shown === "number" ? shown : (shown?.p50 ?? value);
  }
  const sign = metricOf(metric).better === "higher" ? 1 : -1;
  // Rounds are ranked and streams are pooled, and the two may disagree.
  const inTable = standings.toSorted((a, b) => sign * (figureOf(b) - figureOf(a)));
  const [best] = inTable;
  const ahead = inTable.slice(0, inTable.indexOf(standings[0] as Standing));
  const leaders = inTable.filter((each) => ahead.includes(each) || ranked.includes(each.cell));
  const next = inTable.find((each) => !leaders.includes(each));
  const interval =
    best && intervalOf(best.cell.judgedValues[metric], (logs) => estimateOver(best.cell, logs));
  return {
    metric,
    leaders: leaders.map(({ cell }) => cellRef(cell)),
    rivals: standings.length,
    value: best ? figureOf(best) : null,
    half_width: best && interval ? marginAround(figureOf(best), interval) : null,
    while_sending: best !== undefined && isWindowed(best.cell),
    has_intervals: hasIntervals,
    next: next ? { ...cellRef(next.cell), value: figureOf(next) } : null,
    left_out: barred.map(({ cell, obstacle }) => ({ ...cellRef(cell), reason: obstacle.reason })),
    ahead_by_rounds:
      hasIntervals && ranked[0] && ahead.some(({ cell }) => !ranked.includes(cell))
        ? cellRef(ranked[0])
        : null,
  };
}

/** Uneven rounds can put a pooled median beyond the middle half of their interval. Its margin then reaches the far end. */
function marginAround(value: number, interval: Interval): number | null {
  const { low, high } = interval;
  const isOffCentre =
    low && high && low < high && Math.abs(Math.log(value / low) / Math.log(high / low) - 0.5) > 0.25;
  return isOffCentre ? Math.max(high / value, value / low) - 1 : halfWidthOf(interval);
}
