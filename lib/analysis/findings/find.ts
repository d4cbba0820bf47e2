import type { RunFile } from "../../schema/run-file.js";
import { bestBy, groupBy, keyOf, unique } from "../../util/collections.js";
import type { SummarizedCell } from "../cell-summary.js";
import { cellRef, Labels } from "../labels.js";
import { numeral } from "../words.js";
import { driftObservations } from "./drift.js";
import type { CellChecks, Finding, FindingCode, WideObservation } from "./finding.js";
import { GPU_CHECKS } from "./gpu.js";
import { IMPORT_CHECKS } from "./imported.js";
import { MACHINE_CHECKS } from "./machine.js";
import { cutShort, runObservations } from "./missing-work.js";
import { SERVER_VIEW_CHECKS } from "./server-view.js";
import { SERVING_CHECKS } from "./serving.js";
import { SPEECH_CHECKS } from "./speech.js";
import { TOKEN_CHECKS } from "./tokens.js";
import { movedHardware, unequalWork } from "./unequal-work.js";
import { unevenCacheHits, WORKLOAD_CHECKS } from "./workload.js";

const TEXT_CHECKS = {
  incomplete: cutShort,
  ...IMPORT_CHECKS,
  ...SERVING_CHECKS,
  ...SERVER_VIEW_CHECKS,
  ...WORKLOAD_CHECKS,
  ...TOKEN_CHECKS,
  ...MACHINE_CHECKS,
  ...GPU_CHECKS,
  unequal_work: movedHardware,
};
/** A speech cell has no tokens, so the checks of the prompt and the answer's length see nothing in it. */
export const AUDIO_CHECKS = { ...TEXT_CHECKS, ...SPEECH_CHECKS };
const CODES = Object.keys(AUDIO_CHECKS) as FindingCode[];

/** `ofOneCell` marks evidence that does not itself say where it was seen. */
type Seen = WideObservation & { ofOneCell?: true };

/** Gives each cell its own findings, and returns them all with each cause told once. */
export function findAll(cells: SummarizedCell[], runs: RunFile[], live = new Set<RunFile>()): Finding[] {
  const labels = new Labels(cells.map((cell) => cell.summary));
  const isLive = (cell: SummarizedCell) => [...live].some(({ run_id }) => run_id === cell.run_id);
  const inCells = CODES.flatMap((code) =>
    cells.flatMap((cell): Seen[] => {
      const checks: CellChecks = cell.speech ? AUDIO_CHECKS : TEXT_CHECKS;
      const seen = !(code === "incomplete" && isLive(cell)) && checks[code]?.(cell);
      return seen ? [{ ...seen, code, cells: [cell], ofOneCell: true }] : [];
    }),
  );
  const acrossCells = [...unevenCacheHits(cells, runs, labels), ...driftObservations(cells, labels)];
  const own: Seen[] = [...runObservations(runs, cells, live), ...inCells, ...acrossCells];
  tellCells(own);
  const unequal = unequalWork(cells, labels);
  tellCells(unequal);
  const all = [...own, ...unequal];
  return groupBy(all, ({ code, remedy }) => keyOf(code, remedy)).map((group) =>
    merge(group, labels, cells.length),
  );
}

function tellCells(observations: Seen[]): void {
  for (const { code, evidence, remedy, cells } of observations) {
    for (const { summary } of cells) {
      const earlier = summary.findings.find((finding) => finding.code === code);
      if (earlier) earlier.message = `${evidence} ${earlier.message}`;
      else summary.findings.push({ code, message: `${evidence} ${remedy}` });
    }
  }
}

function merge(group: [Seen, ...Seen[]], labels: Labels, cellCount: number): Finding {
  const { code, remedy } = group[0];
  const local = group.filter((seen) => seen.ofOneCell);
  const wide = group.filter((seen) => !seen.ofOneCell).sort((a, b) => b.weight - a.weight);
  const more = wide.length - 2;
  const evidence = [
    ...wide.slice(0, 2).map((seen) => seen.evidence),
    ...(more > 0 ? [`There ${more === 1 ? "is" : "are"} ${numeral(more)} more like this.`] : []),
    ...(local.length > 0 ? [localEvidence(local, labels, cellCount)] : []),
  ].join(" ");
  const cells = unique(group.flatMap((seen) => seen.cells)).map(cellRef);
  return { code, message: `${evidence} ${remedy}`, evidence, remedy, cells };
}

function localEvidence(group: Seen[], labels: Labels, cellCount: number): string {
  const worst = bestBy(group, (seen) => seen.weight) ?? (group[0] as Seen);
  if (cellCount === 1) return worst.evidence;
  const summaryOf = (seen: Seen) => (seen.cells[0] as SummarizedCell).summary;
  const place = labels.cell(summaryOf(worst));
  if (group.length === 1) return `In ${place}: ${worst.evidence}`;
  const arms = labels.arms(group.map(summaryOf));
  const where =
    group.length === cellCount
      ? `${cellCount === 2 ? "both" : `all ${numeral(cellCount)}`} cells`
      : `${numeral(group.length)} cells of ${arms}`;
  const oneArm = unique(group.map((seen) => labels.arm(summaryOf(seen)))).length === 1;
  return `In ${where}. ${oneArm ? `At ${labels.workload(summaryOf(worst)) || summaryOf(worst).cell}` : `For example, in ${place}`}: ${worst.evidence}`;
}
