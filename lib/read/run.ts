import type { FidelityLine } from "../schema/fidelity.js";
import type { RoundLine } from "../schema/round-line.js";
import type { ArmRecord, RunFile, ServerRecord } from "../schema/run-file.js";
import type { Price } from "../schema/settings.js";
import { joinLists, joinRows, keyOf, sumOf } from "../util/collections.js";
import type { GapHistogram } from "../util/gap-histogram.js";
import type { ReadLine } from "./check-stream.js";
import { withoutColumns } from "./column.js";
import type { SampleField, SampleTable } from "./sample-table.js";
import type { CellSettings } from "./settings.js";
import type { NumberField, StreamTable } from "./stream-table.js";

export interface ArmRef {
  run_id: string | null;
  arm: string;
}

export interface CellRef extends ArmRef {
  cell: string;
}

export const cellRef = ({ run_id, arm, cell }: CellRef): CellRef => ({ run_id, arm, cell });
export const keyOfArm = ({ run_id, arm }: { run_id?: string | null; arm: string }): string =>
  keyOf(run_id, arm);
export const keyOfCell = ({ run_id, arm, cell }: CellRef): string => keyOf(run_id, arm, cell);

/** Looks up cells that are known to be among `cells`. */
export function cellFinder<Cell extends CellRef>(cells: Cell[]): (ref: CellRef) => Cell {
  const byKey = new Map(cells.map((cell) => [keyOfCell(cell), cell]));
  return (ref) => byKey.get(keyOfCell(ref)) as Cell;
}

/** Monotonic seconds. */
export interface Stretch {
  start: number;
  end: number;
}

/** A wave, or a whole round under another load shape: from its first send to its last token or failure. */
export interface Span extends Stretch {
  rows: number[];
}

/** Two rounds with the same value took turns, got the same prompts, or got the same arrivals. Null ties it to none. */
export type RoundPairing = Record<"repeat" | "prompt" | "arrivals", string | null>;

/** A round that counts in the figures. A row is a stream's place in its cell's `table`. */
export interface MeasuredRound {
  readonly id: string | null;
  readonly repeat: number | null;
  readonly launch: string | null;
  readonly line: RoundLine | null;
  readonly spans: Span[];
  readonly rows: number[];
  readonly okRows: number[];
  /** The sum of the spans. NaN for imported lines without stamps. */
  readonly seconds: number;
  /** Of a closed loop that outlasted its opening burst: from its first send to its last. */
  readonly sending: Stretch | null;
  /** Requests that another tool cut off or did not save. */
  readonly leftOut: number;
  readonly pairing: RoundPairing;
}

/** What `chunks.jsonl` tells of a cell's ok streams. */
export interface Chunks {
  /** It has a line for every one of them. If not, only `stalls` may be used. */
  isWhole: boolean;
  gaps: GapHistogram;
  /** The tokens that arrived in their rounds' steady windows. */
  steadyTokens: number;
  /** By row, of a closed loop's streams that outlasted the last send: the share of their output that came before it. */
  sentShares: Map<number, number>;
  /** By row: each stall's start and end, in milliseconds after the send. */
  stalls: Map<number, [number, number][]>;
}

/** What a cell's first lines say of it. */
export interface CellIdentity extends CellRef {
  settings: CellSettings;
  simulated: boolean;
  /** Its streams are audio. */
  speech: boolean;
  /** Of imported lines: the tool that measured them, with its version, and what it takes for the first token. */
  source: { tool: string; firstToken: string | null } | null;
  hosts: Set<string>;
}

/** One arm under one workload, with its streams sorted into rounds. */
export interface MeasuredCell extends Readonly<CellIdentity> {
  /** Shared by the cells that were read together. */
  readonly input: symbol;
  readonly table: StreamTable;
  readonly samples: SampleTable;
  /** Fields that read as unknown in `table` and `samples`, because they were shown to be wrong. */
  readonly voided: readonly Reading[];
  readonly rounds: MeasuredRound[];
  readonly rows: number[];
  readonly okRows: number[];
  readonly chunks: Chunks | null;
  /** The rows of waves and rounds that were cut short, and of rounds in which the client stood still. */
  readonly cutShort: number[][];
  readonly paused: number[][];
  readonly abandonedRounds: number;
  /** How often its server stopped answering, and the failed streams of each round that was redone for that. */
  readonly crashes: number;
  readonly crashedRounds: { count: number; total: number }[];
  readonly distinctTexts: number;
  /** Ok streams whose prompt the same model also got at another time in the run. */
  readonly repeatedPrompts: number;
  /** By setting, the parts of a name that was generated. Null for a name of the user's own. */
  readonly nameParts: Record<string, string> | null;
  /** Of an import: the shape and rate that were asked for, where the tool's cap may have held requests back. */
  readonly askedLoad: { load: string; rate: number } | null;
  /** The size of the arm's probe prompt, which is the same text for every arm. */
  readonly probe: { chars: number; tokens: number } | null;
  /** What `run.json` has on the arm and on its server, and the workloads that it planned for the arm. */
  readonly record: ArmRecord | null;
  readonly server: ServerRecord | null;
  readonly planned: Partial<CellSettings>[];
  /** The arm's own, or one that the reader gave. */
  readonly price: Price | null;
}

/** All that was read from some results, of whatever release, as today's version has it. */
export interface Run<Cell = MeasuredCell> {
  /** In the plan's order where `run.json` gives it, and by name otherwise. */
  readonly cells: Cell[];
  /** Each `run.json`, and those of them that a launch is working on just now. */
  readonly files: RunFile[];
  readonly live: Set<RunFile>;
  readonly probes: ReadLine[];
  /** By arm, the warm-up waves in which some stream succeeded. */
  readonly warmUps: Map<string, Set<unknown>>;
  readonly scored: FidelityLine[];
  /** Where the reader chose some cells: how many were left out, and the labels that the arms had among all. */
  readonly choice?: { leftOut: number; armsByLabel: Map<string, string> };
}

/** A field of the stream lines or of the samples. */
export type Reading = NumberField | SampleField;

/** The cell with some fields unknown, and so without any figure that is worked out from them. */
export function withVoided(cell: MeasuredCell, fields: readonly Reading[]): MeasuredCell {
  if (fields.length === 0) return cell;
  const [table, samples] = [withoutColumns(cell.table, fields), withoutColumns(cell.samples, fields)];
  return { ...cell, table, samples, voided: [...cell.voided, ...fields] };
}

/** The cell as if it had only these of its rounds. */
export const withRounds = <Cell extends MeasuredCell>(cell: Cell, rounds: MeasuredRound[]): Cell => ({
  ...cell,
  rounds,
  rows: joinRows(rounds),
  okRows: joinLists(rounds.map(({ okRows }) => okRows)),
  crashedRounds: [],
});

export const leftOutOf = ({ rounds }: Pick<MeasuredCell, "rounds">): number =>
  sumOf(rounds, ({ leftOut }) => leftOut);

/** A trace's or a session's requests that did not fit the context, and were not sent. */
export const skippedIn = ({ line }: MeasuredRound): number => line?.requests_skipped ?? 0;
