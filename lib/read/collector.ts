import type { FidelityLine } from "../schema/fidelity.js";
import type { RoundLine } from "../schema/round-line.js";
import type { RunFile } from "../schema/run-file.js";
import type { TelemetryLine } from "../schema/telemetry-line.js";
import { ensure, keyOf } from "../util/collections.js";
import { UsageError } from "../util/errors.js";
import { ByPosition } from "./by-position.js";
import type { ReadLine } from "./check-stream.js";
import { Column } from "./column.js";
import { type CellIdentity, keyOfArm } from "./run.js";
import { SampleTable } from "./sample-table.js";
import { settingsOf, WORKLOAD_NAMES, workloadOf } from "./settings.js";
import { StreamTable } from "./stream-table.js";
import { onlySharesItsId } from "./upgrade.js";

/** The rows that share a `round_id` or, without one, a `repeat`. Joined files can put several rounds in one. */
export interface RowGroup {
  id: string | null;
  repeat: number | null;
  launch: string | null;
  size: number | null;
  needsCommit: boolean;
  isPaused: boolean;
  /** Of an imported round, the requests that have no line. */
  leftOut: number;
  rows: number[];
}

export interface RawCell extends CellIdentity {
  groups: Map<string | number | null, RowGroup>;
  /** By round and then by stream, whether each line of `abandoned.jsonl` failed by no doing of the runner's. */
  abandoned: Map<string | null, Map<unknown, boolean>>;
}

/** Takes the lines of all files as they are read, and sorts them by cell. */
export class Collector {
  readonly table = new StreamTable();
  readonly cells = new Map<string, RawCell>();
  readonly samples = new SampleTable();
  readonly runs: RunFile[] = [];
  readonly probes: ReadLine[] = [];
  /** By arm, the warm-up waves in which some stream succeeded. */
  readonly warmUps = new Map<string, Set<unknown>>();
  readonly scored: FidelityLine[] = [];
  /** Each `chunks.jsonl` is too large to hold, so it is read once its streams are sorted. */
  readonly chunkFiles: string[] = [];
  /** Lines among the streams that are marked as warm-ups or probes. */
  unmeasured = 0;
  readonly runPaths: string[] = [];
  private readonly roundLines = new Map<string | null, Map<string, RoundLine>>();
  private readonly sources: { name: string; commits: boolean; firstRow: number }[] = [];
  private readonly lineNumbers = new Column(32);
  private latest: RawCell | undefined;
  private readonly isOfWorkload = new ByPosition((name) => WORKLOAD_NAMES.some((own) => own === name));
  private workload = { text: "", fields: [] as unknown[] };

  /** The stream lines that follow come from `name`. With `commits`, a round counts only if it has a round line. */
  source(name: string, commits: boolean): void {
    this.sources.push({ name, commits, firstRow: this.table.size });
  }

  stream(line: ReadLine, lineNumber: number): void {
    if (line.purpose === "warmup" || line.purpose === "probe") {
      this.unmeasured++;
      this.warmup(line);
      return;
    }
    const cell = this.cellOf(line);
    const row = this.table.add(line);
    this.lineNumbers.set(row, lineNumber);
    this.addToGroup(cell, line, row);
    if (line.audio_seconds) cell.speech = true;
    if (line.simulated) cell.simulated = true;
  }

  abandoned(line: ReadLine): void {
    const round = ensure(this.cellOf(line).abandoned, line.round_id ?? null, () => new Map());
    round.set(line.stream_index, !line.ok && line.error_kind !== "aborted" && !line.client_paused);
  }

  warmup(line: ReadLine): void {
    if (line.purpose === "probe") this.probes.push(line);
    else if (line.ok) ensure(this.warmUps, keyOfArm(line), () => new Set()).add(line.round_id);
  }

  round(line: RoundLine): void {
    ensure(this.roundLines, line.run_id ?? null, () => new Map()).set(line.round_id, line);
  }

  telemetry(line: TelemetryLine): void {
    this.samples.add(line);
  }

  run(file: RunFile, path: string): void {
    const rival = this.runs.findIndex((other) => onlySharesItsId(file, other));
    if (rival >= 0) {
      throw new UsageError(
        `${this.runPaths[rival]} and ${path} have one run_id, ${file.run_id}, but are shards of separate runs that were ` +
          "made at the same path. Their rounds cannot be pooled. Give one run's folder at a time, or use: compare OLD NEW",
      );
    }
    this.runs.push(file);
    for (const card of file.arms.flatMap(({ server }) => server?.gpus ?? [])) this.samples.describe(card);
    this.runPaths.push(path);
  }

  roundLine(runId: string | null, roundId: string | null): RoundLine | null {
    return (roundId !== null && this.roundLines.get(runId)?.get(roundId)) || null;
  }

  /** The file and line that a row came from. */
  placeOf(row: number): string {
    const source = this.sources.findLast(({ firstRow }) => firstRow <= row);
    return `${source?.name ?? "line"}:${this.lineNumbers.at(row)}`;
  }

  private cellOf(line: ReadLine): RawCell {
    const { arm, run_id = null } = line;
    const cell = line.cell ?? this.workloadOf(line);
    const latest = this.latest;
    if (latest?.arm === arm && latest.cell === cell && latest.run_id === run_id) return latest;
    this.latest = ensure(this.cells, keyOf(run_id, arm, cell), () => ({
      run_id,
      arm,
      cell,
      settings: settingsOf(line),
      simulated: line.simulated === true || line.backend === "sim",
      speech: line.backend === "speech",
      source: sourceOf(line),
      hosts: new Set(),
      groups: new Map(),
      abandoned: new Map(),
    }));
    return this.latest;
  }

  /** Mostly that of the line before, which is far cheaper to confirm than to spell out. */
  private workloadOf(line: ReadLine): string {
    const fields: unknown[] = [];
    let position = 0;
    for (const name in line)
      if (this.isOfWorkload.get(name, position++)) fields.push(name, line[name as keyof ReadLine]);
    const before = this.workload.fields;
    if (fields.length !== before.length || fields.some((each, at) => each !== before[at]))
      this.workload = { text: workloadOf(line), fields };
    return this.workload.text;
  }

  private addToGroup(cell: RawCell, line: ReadLine, row: number): void {
    const id = line.round_id ?? null;
    const isPaused = line.client_paused === true;
    const group = cell.groups.get(id ?? line.repeat);
    if (group && isPaused) group.isPaused = true;
    if (group?.rows.push(row)) return;
    cell.groups.set(id ?? line.repeat, {
      id,
      repeat: line.repeat,
      launch: line.launch_id ?? null,
      size: line.round_size ?? null,
      needsCommit: id !== null && this.sources.at(-1)?.commits === true,
      isPaused,
      leftOut: line.source_left_out ?? 0,
      rows: [row],
    });
    if (line.host) cell.hosts.add(line.host);
  }
}

function sourceOf({ source_tool, source_version, source_first_token }: ReadLine): RawCell["source"] {
  if (!source_tool) return null;
  const tool = source_version ? `${source_tool} ${source_version}` : source_tool;
  return { tool, firstToken: source_first_token ?? null };
}
