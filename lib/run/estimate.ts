import { mean } from "simple-statistics";
import type { Cell, Settings } from "../plan/cell.js";
import { passKey } from "../plan/fidelity.js";
import { requestKey, serverKey, sizingKey } from "../plan/keys.js";
import { ensure, sumOf } from "../util/collections.js";
import { type Chat, type Prompts, turnsOf } from "../workload/prompt-record.js";
import { keptPause } from "../workload/replay.js";
import type { RecordedSession } from "../workload/session.js";
import type { Sources } from "../workload/sources.js";
import type { Records } from "../workload/spool.js";
import { PROBE_TOKENS } from "../workload/workload.js";
import { TRIAL_REQUESTS } from "./score-step.js";
import { PROBES } from "./send-steps.js";
import type { Step } from "./state.js";

export interface Estimate {
  least_s: number;
  most_s: number;
}

/** Steps with one key take the same time, so `check` need time only one of them. */
export function timingKey({ kind, cell: { settings } }: Step): string {
  if (kind === "start") return kind + serverKey(settings);
  if (kind === "tryScore") return kind + passKey(settings);
  return kind + (kind === "size" ? sizingKey(settings) : requestKey(settings));
}

/**
 * Prices a run's steps from the seconds that `check` took, by `timingKey`; null if a workload could not be tried.
 * One stream cannot tell how a server batches, so this gives both ends: a wave that takes as long as one
 * stream, and a wave that is served one stream at a time.
 */
export function estimate(
  steps: Iterable<Step>,
  seconds: Map<string, number>,
  sources: Sources,
): Estimate | null {
  const rounds = new Map<Cell, ReturnType<typeof roundOf>>();
  const total = { least_s: 0, most_s: 0 };
  const add = (fixedS: number, waveS = 0, lanes = 1): void => {
    total.least_s += fixedS + waveS;
    total.most_s += fixedS + waveS * lanes;
  };
  for (const step of steps) {
    const { cell } = step;
    const { concurrency, max_tokens, warmup, settle_s } = cell.settings;
    const timeOf = (kind: "try" | "size"): number | undefined => seconds.get(timingKey({ kind, cell }));
    const streamS = timeOf("try");
    if (streamS === undefined) return null;
    if (step.kind === "measure") {
      const { sendingS, turns } = ensure(rounds, cell, () => roundOf(cell.settings, sources));
      add(sendingS, turns * streamS, concurrency ?? 1);
    } else if (step.kind === "warm") add(0, warmup * streamS, concurrency ?? 1);
    else if (step.kind === "probe") add(PROBES * streamS * Math.min(1, PROBE_TOKENS / (max_tokens ?? 1)));
    else if (step.kind === "score")
      add(
        ((seconds.get(timingKey({ ...step, kind: "tryScore" })) ?? 0) * step.pass.requests) / TRIAL_REQUESTS,
      );
    else if (step.kind === "cap") add(settle_s);
    // Sizing sent the first request, so its time holds the model's load.
    else if (step.kind === "unload") add(step.reason === "other model" ? 0 : (timeOf("size") ?? 0));
    else if (step.kind === "start" || step.kind === "size") add(seconds.get(timingKey(step)) ?? 0);
  }
  return total;
}

/** What a round takes: so many seconds of schedule or of pauses, and so many streams one after another. */
function roundOf(
  settings: Settings,
  { traceOf, ownPrompts, sessionsOf }: Sources,
): { sendingS: number; turns: number } {
  const { duration_s, requests, rate, concurrency, ranges } = settings;
  const file = sessionsOf(settings);
  if (file && duration_s) return { sendingS: duration_s, turns: 1 };
  const pauses = ranges?.think_time_s;
  const usual = file
    ? meanSession(settings, file.sessions)
    : {
        turns: meanTurns(settings, ownPrompts(settings)),
        pauseS: typeof pauses === "object" ? (pauses.min + pauses.max) / 2 : (settings.think_time_s ?? 0),
      };
  const inFile = file && settings.load === "closed" ? file.sessions.length : 1;
  const sessions = Math.max(
    requests ? 0 : 1,
    (requests ? requests / usual.turns : inFile) / (concurrency ?? Number.POSITIVE_INFINITY),
  );
  const scheduleS =
    traceOf(settings)?.seconds ?? duration_s ?? (rate && requests ? requests / usual.turns / rate : 0);
  return {
    sendingS: scheduleS + sessions * (usual.turns - 1) * usual.pauseS,
    turns: Math.max(1, sessions * usual.turns),
  };
}

/** Sub-agents count as if they ran one after another. */
function meanSession(
  settings: Settings,
  sessions: Records<RecordedSession>,
): { turns: number; pauseS: number } {
  let [turns, pausesS] = [0, 0];
  for (const session of sessions) {
    turns += session.turns.length;
    pausesS += sumOf(session.turns, (turn) => keptPause(settings, turn));
  }
  return { turns: turns / sessions.length, pauseS: pausesS / (turns - sessions.length) || 0 };
}

/** A file's first conversations stand for all. */
function meanTurns({ turns }: Settings, own: Prompts | null): number {
  const most = turns === "all" ? Number.POSITIVE_INFINITY : (turns ?? 1);
  if (!own || most === 1) return most;
  const first = Array.from({ length: Math.min(own.length, 1000) }, (_, at) => own.at(at) as Chat);
  return mean(first.map((chat) => Math.min(most, turnsOf(chat).length)));
}
