import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { runnerOf } from "../host/lock.js";
import { recentDraw } from "../read/recent-draw.js";
import type { Progress } from "../run/options.js";
import { FILES } from "../schema/files.js";
import type { RunFile } from "../schema/run-file.js";
import { readRounds } from "../store/integrity.js";
import { readRunFile, runFolders } from "../store/locate.js";
import { keyOf } from "../util/collections.js";
import { unlessThrown } from "../util/errors.js";
import { type Summary, summarize } from "./summarize.js";

/** How far a run, or one shard of it, has got. */
export interface RunStatus {
  folder: string;
  name: string;
  run_id: string;
  /** `dead` was running, and its process is gone. The others are those of `run.json`. */
  state: RunFile["status"] | "dead";
  alive: boolean;
  /** Of a live run. */
  process: { host: string; pid: number } | null;
  rounds_done: number;
  rounds_planned: number;
  /** With all that `precision` or a search may yet add. Null unless it is alive. */
  most_rounds: number | null;
  /** What a live run is doing, or a dead one was; and since when. */
  step: (Pick<Progress, "step" | "arm" | "cell" | "repeat"> & { since: string }) | null;
  /** Seconds until the planned rounds are done, and until the most are. */
  eta_s: number | null;
  most_eta_s: number | null;
  /** Over the last second of samples. */
  watts: number | null;
}

export interface Status {
  runs: RunStatus[];
  /** The figures so far. */
  summary: Summary;
}

export interface StatusOptions {
  signal?: AbortSignal;
  /** An earlier answer for this path. Its summary is kept unless a round has ended since, which spares the run's machine. */
  earlier?: Status;
}

/** Looks at a run's folder, or at the parent of its shards, without disturbing a launch that is at work there. */
export async function status(path: string, { signal, earlier }: StatusOptions = {}): Promise<Status> {
  const runs = await Promise.all(runFolders(path).map(statusOf));
  const markOf = (all: RunStatus[]): string =>
    keyOf(all.map(({ state, rounds_done, rounds_planned }) => [state, rounds_done, rounds_planned]));
  const isSame = earlier && markOf(earlier.runs) === markOf(runs);
  return {
    runs,
    summary: isSame
      ? earlier.summary
      : await summarize(
          runs.map(({ folder }) => folder),
          { signal },
        ),
  };
}

async function statusOf(folder: string): Promise<RunStatus> {
  // The lock first: a launch that ends writes its status, and only then lets go.
  const holder = runnerOf(folder);
  const { name, run_id, status: recorded, planned, actual } = readRunFile(folder) as RunFile;
  const runner = recorded === "running" ? (holder ?? runnerOf(folder)) : undefined;
  const told: (Progress & { at: string }) | undefined =
    recorded === "running"
      ? unlessThrown(() => JSON.parse(readFileSync(join(folder, FILES.progress), "utf8")))
      : undefined;
  const left = (seconds: number | null | undefined): number | null =>
    runner && told && seconds != null
      ? Math.max(0, seconds - (Date.now() - Date.parse(told.at)) / 1000)
      : null;
  return {
    folder,
    name,
    run_id,
    state: recorded === "running" && !runner ? "dead" : recorded,
    alive: runner !== undefined,
    process: runner ? { host: runner.host, pid: runner.runner.pid } : null,
    // A run that was put away may have its files compressed.
    rounds_done: existsSync(join(folder, FILES.rounds)) ? readRounds(folder).length : actual.rounds,
    rounds_planned: planned.rounds,
    most_rounds: runner ? planned.rounds + (told ? told.mostRounds - told.rounds : 0) : null,
    step: told
      ? { step: told.step, arm: told.arm, cell: told.cell, repeat: told.repeat, since: told.at }
      : null,
    eta_s: left(told?.etaS),
    most_eta_s: left(told?.mostEtaS),
    watts: runner && told ? await recentDraw(folder) : null,
  };
}
