import { plural } from "../../util/text.js";
import type { SummarizedCell } from "../cell-summary.js";
import type { CellRef } from "../labels.js";
import { numeral } from "../words.js";
import type { AUDIO_CHECKS } from "./find.js";

/** A check's key in its table is its code. The others come from a whole run. */
export type FindingCode = keyof typeof AUDIO_CHECKS | "server_crashed" | "drift" | "running";

/** A reason to distrust a number, told once for all the cells that share it. */
export interface Finding {
  code: FindingCode;
  /** Where, the evidence and the remedy, as one paragraph. */
  message: string;
  evidence: string;
  remedy: string;
  cells: CellRef[];
}

/** What a check saw. Those with one code and remedy have one cause, and the one of most `weight` speaks for all. */
export interface Observation {
  evidence: string;
  remedy: string;
  weight: number;
}

/** An observation about several cells, or about a run. Its evidence says where. */
export interface WideObservation extends Observation {
  code: FindingCode;
  cells: SummarizedCell[];
}

export type CellCheck = (cell: SummarizedCell) => Observation | null;
export type CellChecks = Record<string, CellCheck>;

/** A delay matters from this share of the figure that it adds to. */
export const MATERIAL_SHARE = 0.05;

/** With fewer chunks than this, a stream's decoding is too brief to show overlap or buffering. */
export const TELLING_CHUNKS = 8;

export const waitName = ({ speech }: { speech: boolean }): string => (speech ? "first-audio time" : "TTFT");

/** The remedy for the cell's backend, or the general one. */
export const remedyFor = (
  cell: SummarizedCell,
  remedies: Record<string, string> & { other: string },
): string => {
  const backend = cell.settings.backend ?? "other";
  return Object.hasOwn(remedies, backend) ? (remedies[backend] as string) : remedies.other;
};

/** The ok streams that pass `test`, if there are any and they make up at least `minShare`. */
export function affected({ okRows }: SummarizedCell, minShare: number, test: (row: number) => boolean) {
  const rows = okRows.filter(test);
  const weight = rows.length / okRows.length;
  if (rows.length === 0 || weight < minShare) return null;
  return { rows, weight, count: `${numeral(rows.length)} of ${plural(okRows.length, "stream")}` };
}
