import { askedLoad } from "../../schema/imported-line.js";
import { groupBy, groupMap, keyOf } from "../../util/collections.js";
import type { CellSummary, SummarizedCell } from "../cell-summary.js";
import { REQUIRED_SHARE } from "../goodput.js";
import { type ArmRef, type CellRef, cellRef, keyOfArm } from "../labels.js";
import { LOAD_LEVELS, loadOf, workloadOf } from "../settings.js";
import { rank } from "./leaders.js";

/** How much load an arm takes within the objective, under one workload apart from its load. */
export interface Capacity extends ArmRef {
  workload: string;
  /** The highest load at which it was met, as it was at every lower one. */
  highest_concurrency: number | null;
  highest_rate: number | null;
  highest_speedup: number | null;
  /** The highest of those loads at which the data prove it: `goodput.shown`. */
  shown_load: number | null;
  /** No higher load was measured. */
  at_least: boolean;
  /** Loads that met it beyond one that did not. */
  also_met: number[];
}

export interface Goodput {
  required_share: number;
  capacity: Capacity[];
  /** For each such workload, the cell that measured the least J/token among those that meet it. */
  most_efficient: (CellRef & {
    workload: string;
    j_per_token: number;
    /** The cells that cannot be told from it. */
    tied_with: CellRef[];
    has_intervals: boolean;
  })[];
}

const workload = ({ summary }: SummarizedCell): string => workloadOf(summary, LOAD_LEVELS);

const meets = ({ goodput }: CellSummary): boolean => goodput?.meets_slo === true;

export const keyOfCurve = (arm: ArmRef, workload: string): string => keyOf(keyOfArm(arm), workload);
const curveOf = (cell: CellSummary): string => keyOfCurve(cell, workloadOf(cell, LOAD_LEVELS));

/** A rate at which another tool may have held requests back. It keeps that tool's words as its `load`. */
export const isHeldBack = ({ load, rate }: CellSummary): boolean => rate !== null && askedLoad(load) !== null;

/**
 * Each arm's cells that differ only in their load, lowest first. A rate that was tried only under another tool's cap
 * stands there too: a miss under the cap is a miss, and anything else is in doubt.
 */
export function loadCurves(judged: CellSummary[]): Map<string, CellSummary[]> {
  const curves = groupMap(judged, curveOf);
  for (const cell of judged.toSorted((a, b) => Number(meets(a)) - Number(meets(b)))) {
    const asked = askedLoad(cell.load);
    if (!asked) continue;
    const curve = curves.get(curveOf({ ...cell, ...asked }));
    if (curve?.every(({ rate }) => rate !== asked.rate)) curve.push({ ...cell, rate: asked.rate });
  }
  for (const curve of curves.values()) curve.sort((a, b) => loadOf(a) - loadOf(b));
  return curves;
}

export function goodputAnswers(cells: SummarizedCell[]): Goodput | null {
  const judged = cells.filter(({ summary }) => summary.goodput);
  if (judged.length === 0) return null;
  const curves = [...loadCurves(judged.map(({ summary }) => summary)).values()];
  const meeting = judged.filter(({ summary }) => summary.goodput?.meets_slo);
  const most_efficient = groupBy(meeting, workload).flatMap((group) => {
    const {
      leaders: [best, ...tied],
      hasIntervals,
    } = rank(group, "j_per_token");
    const j_per_token = best?.summary.power?.j_per_token;
    if (!best || j_per_token == null) return [];
    const standing = { tied_with: tied.map(cellRef), has_intervals: hasIntervals };
    return [{ ...cellRef(best), workload: workload(best), j_per_token, ...standing }];
  });
  return { required_share: REQUIRED_SHARE, capacity: curves.map(capacityOf), most_efficient };
}

function capacityOf(cells: CellSummary[]): Capacity {
  const own = cells.find((cell) => !isHeldBack(cell)) as CellSummary;
  const firstMiss = cells.findIndex((cell) => !meets(cell));
  const met = firstMiss < 0 ? cells : cells.slice(0, firstMiss);
  // A doubt about one load is settled by a higher one that the server keeps up with.
  const unbroken = met.slice(
    0,
    1 + met.findLastIndex((cell) => cell.backlog?.trend !== "doubtful" && !isHeldBack(cell)),
  );
  const shown = unbroken.findLast((cell) => cell.goodput?.shown && !isHeldBack(cell));
  return {
    run_id: own.run_id,
    arm: own.arm,
    workload: workloadOf(own, LOAD_LEVELS),
    highest_concurrency: unbroken.at(-1)?.concurrency ?? null,
    highest_rate: unbroken.at(-1)?.rate ?? null,
    highest_speedup: unbroken.at(-1)?.speedup ?? null,
    shown_load: shown ? loadOf(shown) : null,
    at_least: unbroken.length === cells.length,
    also_met: cells
      .slice(met.length)
      .filter((cell) => meets(cell) && !isHeldBack(cell))
      .map(loadOf),
  };
}
