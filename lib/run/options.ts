import type { RunFile } from "../schema/run-file.js";
import type { ArmsConfig } from "../schema/settings.js";
import type { StreamLine } from "../schema/stream-line.js";
import type { Backend } from "../send/server-kind.js";

/** An arms file's path, or its content. */
export type RunConfig = string | ArmsConfig;

export interface PlanOptions {
  /** Settings that win over the config's, as flags do. A name such as `server.env.NAME` changes only that key. */
  overrides?: Record<string, unknown>;
  /** Refuse a plan that has no `slo`. */
  needsSlo?: boolean;
  /** Backends of your own, by the name that `backend` gives them. */
  backends?: Record<string, Backend>;
  /** Globs that pick arms by name. */
  only?: string | string[];
  /** `I/N`: one share of the plan's servers. Needs `out`. */
  shard?: string;
  /** The run's folder; by default `out/<name>-<time>`. A folder that holds a run is resumed. */
  out?: string;
  /** Continue the newest run of this name in `out/`. */
  resume?: boolean;
  /** Stops the run. Finished lines are kept, and caps and servers are put back. */
  signal?: AbortSignal;
  /** What also goes to `log.jsonl`. */
  onLog?(level: "info" | "warn", message: string): void;
}

export interface CheckOptions extends PlanOptions {
  onArm?(arm: string): void;
}

export interface RunOptions extends PlanOptions {
  /** False keeps a round in which a managed server crashed or the client paused, for a reader that cannot take lines back. */
  redoRounds?: boolean;
  /** Called for each measured stream as it ends. It runs beside the clock, so it must be quick. */
  onLine?(line: StreamLine, text: string): void;
  onProgress?(progress: Progress): void;
}

export interface Progress {
  folder: string;
  roundsDone: number;
  rounds: number;
  arm: string;
  cell: string;
  repeat: number;
  /** What is happening now, such as "warming up". */
  step: string;
  /** For the rounds that have been decided. */
  etaS: number | null;
  /** With all that `precision` or a search may yet add; the same as `rounds` and `etaS` without those. */
  mostRounds: number;
  mostEtaS: number | null;
}

export interface RunResult {
  folder: string;
  run_id: string;
  /** `complete` means that every round ran, not that every stream succeeded. */
  status: "complete" | "incomplete" | "interrupted";
  streams: number;
  failed: number;
  not_run: RunFile["not_run"];
  /** An after-hook failed, or a GPU could not be restored. */
  cleanup_failed: boolean;
}
