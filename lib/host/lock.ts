import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { utimes } from "node:fs/promises";
import { hostname } from "node:os";
import { join } from "node:path";
import { randomId } from "../util/random.js";
import { sleep } from "../util/wait.js";
import { identify, isAlive, type ProcessId } from "./processes.js";

const HEARTBEAT_MS = 5000;
const STALE_MS = 30_000;
const TRIES_AGAINST_A_HOLDER = 3;

export interface Holder {
  host: string;
  runner: ProcessId;
  /** Keeps the lock while it cleans up after a dead runner. */
  guard?: ProcessId;
}

export class LockHeld extends Error {
  constructor({ host, runner }: Holder) {
    super(`process ${runner.pid} on ${host}`);
  }
}

interface Claim extends Holder {
  path: string;
  beat: number;
}

/**
 * Takes a lock that a dead holder cannot keep, and resolves to its release. Each contender writes a
 * claim and then looks for others, so two can both back off but never both go on.
 */
export async function acquireLock(
  folder: string,
  name: string,
  { guard, signal }: { guard?: ProcessId; signal?: AbortSignal } = {},
): Promise<() => void> {
  mkdirSync(folder, { recursive: true });
  const path = join(folder, `.${name}.${randomId("claim")}.lock`);
  const holder: Holder = { host: hostname(), runner: identify(process.pid), guard };
  const firstBeats = new Map<string, number>();
  for (let refusals = 0; ; await sleep(0.02 + Math.random() / 10, signal)) {
    writeFileSync(`${path}.new`, JSON.stringify(holder));
    renameSync(`${path}.new`, path);
    const rivals = liveClaims(folder, name).filter((claim) => claim.path !== path);
    if (rivals.length === 0) return hold(path);
    rmSync(path, { force: true });
    // A guard soon finishes, and another host's claim soon goes stale or shows a heartbeat.
    const working = rivals.find((claim) => {
      if (!firstBeats.has(claim.path)) firstBeats.set(claim.path, claim.beat);
      return claim.host === holder.host ? isAlive(claim.runner) : claim.beat !== firstBeats.get(claim.path);
    });
    if (working && ++refusals >= TRIES_AGAINST_A_HOLDER) throw new LockHeld(working);
  }
}

/** For a lock that is held only for a moment. */
export async function waitForLock(folder: string, name: string, signal?: AbortSignal): Promise<() => void> {
  for (;;) {
    try {
      return await acquireLock(folder, name, { signal });
    } catch (error) {
      if (!(error instanceof LockHeld)) throw error;
      await sleep(0.2, signal);
    }
  }
}

function hold(path: string): () => void {
  const heartbeat = setInterval(
    () => utimes(path, new Date(), new Date()).catch(() => {}),
    HEARTBEAT_MS,
  ).unref();
  return () => {
    clearInterval(heartbeat);
    rmSync(path, { force: true });
  };
}

/** Removes dead claims on the way. */
function liveClaims(folder: string, name: string): Claim[] {
  const files = readdirSync(folder).filter(
    (file) => file.startsWith(`.${name}.claim-`) && file.endsWith(".lock"),
  );
  return files.flatMap((file) => {
    const path = join(folder, file);
    const claim = readClaim(path);
    if (claim && isLive(claim)) return [claim];
    // Unreadable may also mean that it has just been withdrawn, and is about to be written again.
    if (claim) rmSync(path, { force: true });
    return [];
  });
}

function readClaim(path: string): Claim | null {
  try {
    return { ...JSON.parse(readFileSync(path, "utf8")), path, beat: statSync(path).mtimeMs };
  } catch {
    return null;
  }
}

function isLive({ host, runner, guard, beat }: Claim): boolean {
  if (host !== hostname()) return Date.now() - beat < STALE_MS;
  return isAlive(runner) || (guard !== undefined && isAlive(guard));
}
