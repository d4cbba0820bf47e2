import { existsSync, readdirSync, readFileSync } from "node:fs";
import { builtPath } from "../util/built.js";
import { sumOf } from "../util/collections.js";
import { errorCode, unlessThrown } from "../util/errors.js";
import { waitUntil } from "../util/wait.js";

const HAS_PROC = existsSync("/proc/self/stat");

/** Names a process for good: a pid alone is given out again. */
export interface ProcessId {
  pid: number;
  started: string | null;
  boot: string | null;
}

export const readProc = (path: string): string | undefined =>
  unlessThrown(() => readFileSync(`/proc/${path}`, "latin1"));

export const BOOT = readProc("sys/kernel/random/boot_id")?.trim() ?? null;

/** The fields of /proc/PID/stat, at the numbers that proc(5) gives them. */
export function statOf(pid: number): string[] | null {
  const stat = readProc(`${pid}/stat`);
  return stat ? ["", "", "", ...stat.slice(stat.lastIndexOf(")") + 2).split(" ")] : null;
}
export const [STATE, PARENT, GROUP, THREADS, STARTED] = [3, 4, 5, 20, 22];

/** /proc counts time in hundredths of a second on every Linux platform that Node runs on. */
export const TICKS_A_SECOND = 100;
const CPU_TICKS = [14, 15, 16, 17];

/** A process's own CPU time, and that of the children which it has reaped. */
export const cpuSecondsOf = (stat: string[] | null): number =>
  sumOf(CPU_TICKS, (at) => Number(stat?.[at] ?? 0)) / TICKS_A_SECOND;

export const allProcesses = (): number[] => readdirSync("/proc").map(Number).filter(Boolean);

// A leader that has exited shows as a zombie while its other threads still hold its files.
const isRunning = (stat: string[] | null): boolean =>
  stat !== null && (stat[STATE] !== "Z" || Number(stat[THREADS]) > 1);

export const identify = (pid: number): ProcessId => ({
  pid,
  started: statOf(pid)?.[STARTED] ?? null,
  boot: BOOT,
});

function signal(pid: number, name: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(pid, name);
  } catch (error) {
    return errorCode(error) === "EPERM";
  }
}

export function isAlive({ pid, started, boot }: ProcessId): boolean {
  if (!HAS_PROC) return signal(pid, 0);
  const stat = statOf(pid);
  return boot === BOOT && isRunning(stat) && stat?.[STARTED] === started;
}

export function groupMembers(group: number): number[] {
  if (!signal(-group, 0)) return [];
  if (!HAS_PROC) return [group];
  return allProcesses().filter((pid) => {
    const stat = statOf(pid);
    return isRunning(stat) && Number(stat?.[GROUP]) === group;
  });
}

export function isGroupAlive({ pid, started, boot }: ProcessId): boolean {
  const holder = statOf(pid)?.[STARTED];
  const pidWasReused = holder !== undefined && holder !== started;
  return boot === BOOT && !pidWasReused && groupMembers(pid).length > 0;
}

export const groupEnds = (leader: ProcessId, timeoutS: number): Promise<boolean> =>
  waitUntil(() => !isGroupAlive(leader), timeoutS);

/** Asks a process group to end, then makes it. False if something in it is still there. */
export async function stopGroup(leader: ProcessId, graceS: number): Promise<boolean> {
  if (!isGroupAlive(leader)) return true;
  signal(-leader.pid, "SIGTERM");
  if (await groupEnds(leader, graceS)) return true;
  signal(-leader.pid, "SIGKILL");
  return groupEnds(leader, 10);
}

/** The command that runs one of our own scripts, named by its path below `lib/`. */
export const ownScript = (path: string): string[] => [process.execPath, builtPath(path)];
