import { mkdirSync, readFileSync, realpathSync, rmSync, statSync } from "node:fs";
import { rm, utimes } from "node:fs/promises";
import { hostname } from "node:os";
import { basename, join } from "node:path";
import { unlessThrown } from "../util/errors.js";
import { randomId } from "../util/random.js";
import { replaceFile, WriteError } from "../util/replace-file.js";
import { sleep } from "../util/wait.js";
import { identify, isAlive, type ProcessId } from "./processes.js";
import { entriesOf } from "./working-folder.js";

const HEARTBEAT_MS = 5000;
const STALE_MS = 30_000;
const TRIES_AGAINST_A_HOLDER = 3;
/** Claims, and claims and journals that are being written. Each names its holder. */
const HELD_FILE = /\.claim-\w+\.lock(\.\d+)?(\.new)?$|\/journal-\w+\.json\.new$/;

export interface Holder {
  host: string;
  runner: ProcessId;
  /** Keeps the lock while it cleans up after a dead runner. */
  guard?: ProcessId;
  /** The locked folder, by which a claim that was copied with it can be told. */
  locked?: { path: string; inode: string };
}

interface Contender {
  guard?: ProcessId;
  signal?: AbortSignal;
  /** Makes the error for a lock that a live process holds. Without it, the contender waits. */
  refuse?(holder: string): Error;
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
  { guard, signal, refuse }: Contender,
): Promise<() => void> {
  mkdirSync(folder, { recursive: true });
  await sweepDeadFiles(folder);
  const path = join(folder, `.${name}.${randomId("claim")}.lock`);
  const holder: Holder = {
    host: hostname(),
    runner: identify(process.pid),
    guard,
    locked: identityOf(folder),
  };
  const firstBeats = new Map<string, number>();
  for (let refusals = 0; ; await sleep(0.02 + Math.random() / 10, signal)) {
    replaceFile(path, [JSON.stringify(holder)], { durable: false });
    const rivals = liveClaims(folder, name).filter((claim) => claim.path !== path);
    if (rivals.length === 0) return hold(path);
    rmSync(path, { force: true });
    // A guard soon finishes, and another host's claim soon goes stale or shows a heartbeat.
    const working = rivals.find((claim) => {
      if (!firstBeats.has(claim.path)) firstBeats.set(claim.path, claim.beat);
      return claim.host === holder.host ? isAlive(claim.runner) : claim.beat !== firstBeats.get(claim.path);
    });
    if (refuse && working && ++refusals >= TRIES_AGAINST_A_HOLDER)
      throw refuse(`process ${working.runner.pid} on ${working.host}`);
  }
}

/** For a lock that is held only for a moment, around work that matters more than the lock: a full disk does not stop it. */
export const waitForLock = (folder: string, name: string, signal?: AbortSignal): Promise<() => void> =>
  acquireLock(folder, name, { signal }).catch((error) => {
    if (error instanceof WriteError) return () => {};
    throw error;
  });

function hold(path: string): () => void {
  const beat = () => utimes(path, new Date(), new Date()).catch(() => {});
  const heartbeat = setInterval(beat, HEARTBEAT_MS).unref();
  return () => {
    clearInterval(heartbeat);
    rmSync(path, { force: true });
  };
}

/** Removes the claims and the half-written files of dead runs. */
export async function sweepDeadFiles(folder: string): Promise<void> {
  const paths = entriesOf(folder).filter((path) => HELD_FILE.test(path));
  // One that names no holder may be getting its content just now.
  if (paths.some((path) => path.endsWith(".new") && !readClaim(path))) await sleep(1);
  for (const path of paths) {
    const claim = readClaim(path);
    // A claim that cannot be read may have just been withdrawn, and be about to come back.
    if (claim ? !isLive(claim) : path.endsWith(".new") && ageMs(path) > 900) await rm(path).catch(() => {});
  }
}

const ageMs = (path: string): number =>
  Date.now() - (statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? Date.now());

/** The name of the lock on a run's folder. */
export const RUNNER = "runner";

/** The process that is working on a run's folder, if one is. It only looks. */
export function runnerOf(folder: string): Holder | undefined {
  const { path, inode } = identityOf(folder);
  return liveClaims(folder, RUNNER).find(
    (claim) => claim.locked?.path === path || claim.locked?.inode === inode,
  );
}

// Another host may see either one differently.
const identityOf = (folder: string): { path: string; inode: string } => ({
  path: realpathSync(folder),
  inode: String(statSync(folder, { bigint: true }).ino),
});

function liveClaims(folder: string, name: string): Claim[] {
  return entriesOf(folder)
    .filter((path) => basename(path).startsWith(`.${name}.claim-`) && path.endsWith(".lock"))
    .flatMap((path) => readClaim(path) ?? [])
    .filter(isLive);
}

const readClaim = (path: string): Claim | undefined =>
  unlessThrown(() => {
    const { host, runner, guard, locked } = JSON.parse(readFileSync(path, "utf8"));
    return runner && { host, runner, guard, locked, path, beat: statSync(path).mtimeMs };
  });

function isLive({ host, runner, guard, beat }: Claim): boolean {
  if (host !== hostname()) return Date.now() - beat < STALE_MS;
  // A guard asks only when its own work is done.
  return isAlive(runner) || (guard !== undefined && guard.pid !== process.pid && isAlive(guard));
}
