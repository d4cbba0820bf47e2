import type { Outputs } from "../figures/agreement.js";
import type { Goodput } from "../judge/capacity.js";
import type { CellSummary } from "../judge/cell.js";
import type { Cost } from "../judge/cheapest.js";
import type { FindingCode, Seen } from "../judge/findings/table.js";
import type { Headline } from "../judge/headline.js";
import type { History } from "../judge/history.js";
import type { Judgement } from "../judge/judge.js";
import type { Search } from "../judge/searches.js";
import type { Sweep } from "../judge/sweeps.js";
import type { Fidelity } from "../judge/trade.js";
import { type CellRef, cellFinder, keyOfArm, keyOfCell } from "../read/run.js";
import { bestBy, groupBy, groupMap, keyOf, unique } from "../util/collections.js";
import { numeral } from "../util/words.js";
import { Labels } from "./labels.js";
import { type Setup, setupOf } from "./setup.js";

/** A reason to distrust a number, told once for all the cells that share it. */
export interface ToldFinding {
  code: FindingCode;
  /** Where, the evidence and the remedy, as one paragraph. */
  message: string;
  evidence: string;
  remedy: string;
  cells: CellRef[];
}

export interface Summary {
  schema: 1;
  /** Some cell's server or GPU was simulated. */
  simulated: boolean;
  cells: CellSummary[];
  sweeps: Sweep[];
  findings: ToldFinding[];
  goodput: Goodput | null;
  outputs: Outputs;
  searches: Search[];
  fidelity: Fidelity[];
  headlines: Headline[];
  setup: Setup;
  cost: Cost | null;
  histories: History[];
  /** The cells that were measured, and that `only` did not choose. All of the above is of the others. */
  cells_left_out: number;
}

/** The summary with all that lies behind it, for comparisons and charts. */
export interface Analysis extends Judgement {
  summary: Summary;
}

export function withSummary(judgement: Judgement): Analysis {
  const { sweeps, goodput, outputs, searches, fidelity, headlines, seen, cost, histories } = judgement;
  const cells = judgement.cells.map(({ summary }) => summary);
  const labels = new Labels(cells);
  const findings = causesIn(seen).map((group) => tell(group, cells, labels));
  const [simulated, setup] = [cells.some((cell) => cell.simulated), setupOf(judgement.cells)];
  return {
    ...judgement,
    summary: {
      schema: 1,
      simulated,
      cells,
      sweeps,
      findings,
      goodput,
      outputs,
      searches,
      fidelity,
      headlines,
      setup,
      cost,
      histories,
      cells_left_out: judgement.choice?.leftOut ?? 0,
    },
  };
}

/** Observations with one code and remedy have one cause, unless their arms' worst cells name different ones. */
function causesIn(all: Seen[]): [Seen, ...Seen[]][] {
  const armOf = ({ code, remedy, cells: [cell] }: Seen) => keyOf(code, remedy, cell && keyOfArm(cell));
  const causes = new Map(
    [...groupMap(all, armOf)].map(([arm, own]) => [arm, bestBy(own, ({ weight }) => weight)?.cause]),
  );
  return groupBy(all, (seen) => keyOf(seen.code, seen.remedy, causes.get(armOf(seen))));
}

function tell(group: [Seen, ...Seen[]], all: CellSummary[], labels: Labels): ToldFinding {
  const { code, remedy } = group[0];
  const local = group.filter((seen) => seen.ofOneCell);
  const wide = group.filter((seen) => !seen.ofOneCell).sort((a, b) => b.weight - a.weight);
  const more = wide.length - 2;
  const evidence = [
    ...wide.slice(0, 2).map((seen) => seen.evidence),
    ...(more > 0 ? [`There ${more === 1 ? "is" : "are"} ${numeral(more)} more like this.`] : []),
    ...(local.length > 0 ? [localEvidence(local, all, labels)] : []),
  ].join(" ");
  const cells = groupBy(
    group.flatMap((seen) => seen.cells),
    keyOfCell,
  ).map(([cell]) => cell);
  return { code, message: `${evidence} ${remedy}`, evidence, remedy, cells };
}

function localEvidence(group: Seen[], all: CellSummary[], labels: Labels): string {
  const worst = bestBy(group, (seen) => seen.weight) ?? (group[0] as Seen);
  if (all.length === 1) return worst.evidence;
  const cellOf = cellFinder(all);
  const [cell, cells] = [
    cellOf(worst.cells[0] as CellRef),
    unique(group.flatMap((seen) => seen.cells.map(cellOf))),
  ];
  if (cells.length === 1) return `In ${labels.cell(cell)}: ${worst.evidence}`;
  const where =
    cells.length === all.length
      ? `${all.length === 2 ? "both" : `all ${numeral(all.length)}`} cells`
      : `${numeral(cells.length)} cells of ${labels.arms(cells)}`;
  const isOneArm = unique(cells.map((each) => labels.arm(each))).length === 1;
  return `In ${where}. ${isOneArm ? `At ${labels.workload(cell) || cell.cell}` : `For example, in ${labels.cell(cell)}`}: ${worst.evidence}`;
}
