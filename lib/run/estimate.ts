import { type Cell, isManaged } from "../plan/cell.js";
import { serverKey } from "../plan/keys.js";
import type { PlannedRound } from "../plan/order.js";
import { Warmth } from "../server/warmth.js";

/** What `check` saw of a workload, in seconds. */
export interface Trial {
  streamS: number;
  /** Loading the model and sizing the prompt. */
  setupS: number;
  startS: number;
}

/**
 * One stream cannot tell how a server batches, so this gives both ends: a wave that takes as long as one
 * stream, and a wave that is served one stream at a time.
 */
export function estimateSeconds(
  rounds: PlannedRound[],
  trials: Map<Cell, Trial>,
): { least_s: number; most_s: number } | null {
  const warmth = new Warmth();
  const setUp = new Set<Trial>();
  const total = { least_s: 0, most_s: 0 };
  let previous: Cell | undefined;
  let starts = 0;
  for (const { cell } of rounds) {
    const trial = trials.get(cell);
    if (!trial) return null;
    const { settings } = cell;
    const isCold = settings.warm_state === "cold";
    const startsServer =
      !previous ||
      serverKey(previous.settings) !== serverKey(settings) ||
      (isCold && settings.backend !== "ollama");
    if (startsServer) starts++;
    if (isCold) warmth.forget();
    const warmUps = !isCold && warmth.needsWarmUp(cell, starts) ? settings.warmup : 0;
    const changesGpu =
      previous?.settings.arm !== settings.arm && (settings.power_cap_w ?? settings.clock_mhz) !== null;
    const fixed =
      (startsServer && isManaged(settings) ? trial.startS : 0) +
      (setUp.has(trial) && !isCold ? 0 : trial.setupS) +
      (changesGpu ? settings.settle_s : 0) +
      (settings.duration_s ?? 0);
    total.least_s += fixed + (1 + warmUps) * trial.streamS;
    total.most_s += fixed + (1 + warmUps) * trial.streamS * (settings.concurrency ?? 1);
    setUp.add(trial);
    previous = cell;
  }
  return total;
}
