import { writeFileSync } from "node:fs";
import { availableParallelism, setPriority } from "node:os";
import { execaSync } from "execa";

const NICENESS = 10;

/** Puts this process and its queries behind the streams' clock when cores are short. */
export function lowerPriority(): void {
  try {
    setPriority(NICENESS);
    // On the runner's only core, even a nice process keeps it waiting for the rest of a time slice.
    if (availableParallelism() === 1)
      execaSync({ reject: false })`chrt --all-tasks --idle --pid 0 ${process.pid}`;
    // Where Linux shares cores out by session, a process's own niceness counts only within its own.
    writeFileSync("/proc/self/autogroup", String(NICENESS));
  } catch {
    // Each step is a help, and none is needed.
  }
}
