import { setTimeout as delay } from "node:timers/promises";
import { now } from "./clock.js";

/** Rejects with the signal's own reason when it aborts. */
export async function sleep(seconds: number, signal?: AbortSignal): Promise<void> {
  await delay(Math.max(0, seconds * 1000), undefined, { signal }).catch(() => signal?.throwIfAborted());
}

/** Asks until the answer is true, at first often and then less so. False when the time runs out. */
export async function waitUntil(
  isSo: () => boolean | Promise<boolean>,
  timeoutS: number,
  signal?: AbortSignal,
): Promise<boolean> {
  const started = now();
  for (;;) {
    signal?.throwIfAborted();
    if (await isSo()) return true;
    const waited = now() - started;
    if (waited > timeoutS) return false;
    await sleep(Math.min(0.5, Math.max(0.01, waited / 50)), signal);
  }
}
