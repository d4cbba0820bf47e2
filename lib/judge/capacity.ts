import { isOverloaded, quotedValue } from "../figures/cell-summary.js";
import { type ArmRef, type CellRef, cellRef } from "../read/run.js";
import { LOAD_LEVELS, loadOf, workloadOf } from "../read/settings.js";
import { groupBy, groupMap, keyOf } from "../util/collections.js";
import { plural } from "../util/text.js";
import { type Cells, hasFinding, type JudgedCell } from "./cell.js";
import { hasIntervals, leadersOf, leadIn } from "./claims.js";
import { obstacleBy, RULES } from "./comparability.js";
import { REQUIRED_SHARE } from "./slo.js";
import { scaledTo, workOf } from "./work.js";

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
  /** Lowest first. */
  loads: Load[];
}

export interface Load extends CellRef {
  load: number;
  /** `void` says nothing of the server, for the `reason` given. */
  outcome: "met" | "missed" | "overloaded" | "doubtful" | "held_back" | "void";
  reason: string | null;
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

const curveOf = ({ run_id, arm, settings }: JudgedCell, asked = {}): string =>
  keyOf(run_id, arm, workloadOf({ ...settings, ...asked }, LOAD_LEVELS));
const workloadIn = ({ settings }: JudgedCell): string => workloadOf(settings, LOAD_LEVELS);
const meets = ({ summary }: JudgedCell): boolean => summary.goodput?.meets_slo === true;

/**
 * Why a load's result is not the server's capacity: a miss was the client's own, or the server met the SLO by doing
 * less than it did at some lower load.
 */
export function whyVoid(cell: JudgedCell, lower: JudgedCell[], isMet: boolean): string | null {
  const { errors, streams, goodput } = cell.summary;
  const lost = errors.client_limit ?? 0;
  // Where the streams that got through missed it too, the miss is the server's.
  if (!isMet)
    return lost > 0 && (goodput?.streams ?? 0) >= REQUIRED_SHARE * (streams - lost)
      ? `lost ${plural(lost, "stream")} to a limit of the client's machine, such as that of open files`
      : null;
  if (hasFinding(cell.summary, "sessions_drained"))
    return "had fewer sessions live than its concurrency, which duration_s would mend";
  const rules = RULES.filter(
    ({ kind, code }) => kind === "lighter" || (kind === "fault" && code === "bad_figures"),
  );
  for (const other of lower.filter(({ okRows }) => okRows.length > 0)) {
    const own = workOf([cell]);
    const before = scaledTo(own, workOf([other]));
    const [obstacle] = rules.flatMap((rule) => obstacleBy(rule, own, before, null) ?? []);
    if (obstacle) return `does not compare with a lower load: it ${obstacle.reason}`;
  }
  return null;
}

export function goodputAnswers(cells: JudgedCell[]): Goodput | null {
  const judged = cells.filter(({ summary }) => summary.goodput);
  if (judged.length === 0) return null;
  const curves = groupMap(judged, (cell) => curveOf(cell));
  for (const cell of cells.filter(({ summary }) => summary.slo && !summary.goodput))
    curves.get(curveOf(cell))?.push(cell);
  // A rate that was tried only under another tool's cap stands in the curve too: a miss there is a miss.
  for (const cell of judged.toSorted((a, b) => Number(meets(a)) - Number(meets(b)))) {
    const curve = cell.askedLoad && curves.get(curveOf(cell, cell.askedLoad));
    if (curve?.every((each) => levelOf(each) !== cell.askedLoad?.rate)) curve.push(cell);
  }
  const most_efficient = groupBy(judged.filter(meets), workloadIn).flatMap((group) => {
    const lead = leadIn(group, "j_per_token");
    const [best, ...tied] = leadersOf(lead);
    if (!best) return [];
    const standing = { tied_with: tied.map(cellRef), has_intervals: hasIntervals(lead) };
    return {
      ...cellRef(best),
      workload: workloadIn(best),
      j_per_token: quotedValue(best.summary, "j_per_token") as number,
      ...standing,
    };
  });
  return { required_share: REQUIRED_SHARE, capacity: [...curves.values()].map(capacityOf), most_efficient };
}

const levelOf = ({ settings, askedLoad }: JudgedCell): number => askedLoad?.rate ?? loadOf(settings);

function capacityOf(curve: Cells): Capacity {
  const [own] = curve;
  const cells = own.askedLoad ? curve : curve.toSorted((a, b) => levelOf(a) - levelOf(b));
  const loads = cells.map((cell, at): Load => {
    const reason = cell.summary.goodput
      ? whyVoid(cell, cells.slice(0, at), meets(cell))
      : "lacks a figure that the SLO asks for";
    const outcomes: [unknown, Load["outcome"]][] = [
      [reason, "void"],
      [isOverloaded(cell.summary), "overloaded"],
      [!meets(cell), "missed"],
      [cell.askedLoad && !own.askedLoad, "held_back"],
      [cell.summary.backlog?.trend === "doubtful", "doubtful"],
    ];
    const load = own.askedLoad ? loadOf(cell.settings) : levelOf(cell);
    return { ...cellRef(cell), load, outcome: outcomes.find(([holds]) => holds)?.[1] ?? "met", reason };
  });
  const firstMiss = loads.findIndex(({ outcome }) => ["missed", "overloaded", "void"].includes(outcome));
  const beforeMiss = firstMiss < 0 ? loads : loads.slice(0, firstMiss);
  // A doubt about one load is settled by a higher one that the server keeps up with.
  const unbroken = cells.slice(0, 1 + beforeMiss.findLastIndex(({ outcome }) => outcome === "met"));
  const shown = unbroken.findLast(
    ({ summary }, at) => summary.goodput?.shown && loads[at]?.outcome === "met",
  );
  const { concurrency = null, rate = null, speedup = null } = unbroken.at(-1)?.settings ?? {};
  return {
    run_id: own.run_id,
    arm: own.arm,
    workload: workloadIn(own),
    highest_concurrency: concurrency,
    highest_rate: rate,
    highest_speedup: speedup,
    shown_load: shown ? loadOf(shown.settings) : null,
    at_least: unbroken.length === cells.length,
    also_met: loads
      .slice(beforeMiss.length)
      .flatMap(({ load, outcome }) => (outcome === "met" || outcome === "doubtful" ? load : [])),
    loads,
  };
}
