import { JournalKeeper } from "../host/cleanup/journal-keeper.js";
import { type Assignment, GpuAssigner } from "../host/gpu/assigner.js";
import { Caps } from "../host/gpu/caps.js";
import { HookRunner } from "../host/hooks.js";
import type { Sampler } from "../host/telemetry/sampler.js";
import type { RunEvent, ServerRecord } from "../schema/run-file.js";
import type { StreamLine } from "../schema/stream-line.js";
import type { LineFormat } from "../send/lines.js";
import type { Log } from "../util/log.js";
import type { Prepared } from "./prepare.js";

/** All that a launch may change on the machine, and the order in which it is put back. */
export class Machine {
  readonly journal = new JournalKeeper();
  readonly assigner: GpuAssigner;
  readonly caps: Caps;
  readonly hooks: HookRunner;
  /** By arm. */
  readonly assignments = new Map<string, Assignment>();

  constructor(prepared: Prepared, log: Log, signal: AbortSignal) {
    this.assigner = new GpuAssigner(
      prepared.cells.map((cell) => cell.settings),
      this.journal,
      log,
      signal,
    );
    this.caps = new Caps(this.journal, log, signal);
    this.hooks = new HookRunner(this.journal, log, signal);
  }

  /** The locks go last: until the guard has left, it may still be restoring a GPU. */
  async release(): Promise<void> {
    this.assigner.close();
    await this.journal.close();
    this.caps.unlock();
  }
}

/** Where the parts of a launch report to. `check` keeps nothing; `run` keeps all. */
export interface Recorder {
  format: LineFormat;
  sampler?: Sampler;
  /** Goes to hooks. */
  facts: Record<string, string>;
  line(line: StreamLine): void;
  event(event: Pick<RunEvent, "kind" | "arm"> & Partial<RunEvent>): void;
  server(arm: string, server: ServerRecord): void;
  serverOutput(name: string): string;
  step(step: string): void;
}

export interface LaunchContext {
  prepared: Prepared;
  machine: Machine;
  recorder: Recorder;
  log: Log;
  signal: AbortSignal;
}
