import type { SummarizedCell } from "../../figures/cell-summary.js";
import { type CellRef, cellRef, type Run } from "../../read/run.js";
import { drift } from "./drift.js";
import type { Finding, Findings, Observation } from "./finding.js";
import { GPU_FINDINGS, movedHardware } from "./gpu.js";
import { IMPORT_FINDINGS } from "./imported.js";
import { MACHINE_FINDINGS } from "./machine.js";
import { MISSING_WORK_FINDINGS } from "./missing-work.js";
import { QUEUEING_FINDINGS } from "./queueing.js";
import { REPLAY_FINDINGS } from "./replays.js";
import { SERVER_VIEW_FINDINGS } from "./server-view.js";
import { SERVING_FINDINGS } from "./serving.js";
import { AUDIO_FINDINGS } from "./speech.js";
import { TOKEN_FINDINGS } from "./tokens.js";
import { WORKLOAD_FINDINGS } from "./workload.js";

/** Every finding, in the order in which they are told. */
export const FINDINGS = {
  ...MISSING_WORK_FINDINGS,
  ...IMPORT_FINDINGS,
  ...SERVING_FINDINGS,
  ...QUEUEING_FINDINGS,
  ...SERVER_VIEW_FINDINGS,
  ...WORKLOAD_FINDINGS,
  ...REPLAY_FINDINGS,
  ...TOKEN_FINDINGS,
  ...AUDIO_FINDINGS,
  ...MACHINE_FINDINGS,
  ...GPU_FINDINGS,
  drift: { inRun: drift },
  // `judge` adds the arms that do not compare.
  unequal_work: { inCell: movedHardware },
} satisfies Findings;

export type FindingCode = keyof typeof FINDINGS;

/** An observation with its code. `ofOneCell` marks evidence that does not itself say where it was seen. */
export interface Seen extends Observation {
  code: FindingCode;
  cells: CellRef[];
  ofOneCell?: true;
}

export const findingOf = (code: FindingCode): Finding => FINDINGS[code];

export function findAll(run: Run<SummarizedCell>): Seen[] {
  return (Object.keys(FINDINGS) as FindingCode[]).flatMap((code) => {
    const { inCell, inRun, voids } = findingOf(code);
    const wide = (inRun?.(run) ?? []).map(({ cells, ...seen }) => ({ ...seen, cells: cells.map(cellRef) }));
    const local = run.cells.flatMap((cell) => {
      const seen = inCell?.(cell, run);
      return seen ? { ...seen, cells: [cellRef(cell)], ofOneCell: true as const } : [];
    });
    return [...wide, ...local].map((seen) => ({ code, voids, ...seen }));
  });
}
