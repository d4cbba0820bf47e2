import { groupBy, keyOf } from "../../util/collections.js";
import type { CellSummary, SummarizedCell } from "../cell-summary.js";
import { REQUIRED_SHARE } from "../goodput.js";
import { type ArmRef, type CellRef, cellRef } from "../labels.js";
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
  /** No higher load was tried. */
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

export function goodputAnswers(cells: SummarizedCell[]): Goodput | null {
  const judged = cells.filter(({ summary }) => summary.goodput);
  if (judged.length === 0) return null;
  const curves = groupBy(judged, (cell) => keyOf(cell.run_id, cell.arm, workload(cell)));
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

function capacityOf(curve: [SummarizedCell, ...SummarizedCell[]]): Capacity {
  const cells = curve.map(({ summary }) => summary).sort((a, b) => loadOf(a) - loadOf(b));
  const firstMiss = cells.findIndex((cell) => !meets(cell));
  const met = firstMiss < 0 ? cells : cells.slice(0, firstMiss);
  // A doubt about one load is settled by a higher one that the server keeps up with.
  const unbroken = met.slice(0, 1 + met.findLastIndex(({ backlog }) => backlog?.trend !== "doubtful"));
  const shown = unbroken.findLast(({ goodput }) => goodput?.shown);
  return {
    run_id: curve[0].run_id,
    arm: curve[0].arm,
    workload: workload(curve[0]),
    highest_concurrency: unbroken.at(-1)?.concurrency ?? null,
    highest_rate: unbroken.at(-1)?.rate ?? null,
    highest_speedup: unbroken.at(-1)?.speedup ?? null,
    shown_load: shown ? loadOf(shown) : null,
    at_least: unbroken.length === cells.length,
    also_met: cells.slice(met.length).filter(meets).map(loadOf),
  };
}
