import { constants } from "node:os";
import { Display, type Verbosity } from "./progress.js";

/** Every signal that would otherwise end the process and that Node lets us catch. */
const ENDING = [
  "SIGINT",
  "SIGTERM",
  "SIGHUP",
  "SIGQUIT",
  "SIGUSR1",
  "SIGUSR2",
  "SIGALRM",
  "SIGXCPU",
] as const;

/** The first signal is told to `stop`, with the exit code that is usual for it. A second ends the process. */
export function onEndingSignal(stop: (name: string, exitCode: number) => void): void {
  let first: { exitCode: number; at: number } | undefined;
  for (const name of ENDING) {
    process.on(name, () => {
      // Node undoes nohup, so its usual sign stands in for it.
      if (name === "SIGHUP" && !process.stderr.isTTY) return;
      // Sooner than that it is the same signal again, passed on by npm or a shell.
      if (first) return Date.now() - first.at > 300 && process.exit(first.exitCode);
      first = { exitCode: 128 + constants.signals[name], at: Date.now() };
      stop(name, first.exitCode);
    });
  }
  // Past a file-size limit the write fails, which is handled, unless this signal ends the process first.
  process.on("SIGXFSZ", () => {});
}

/**
 * Runs a command that a signal may stop, and resolves to its exit code, or to 128 + n after signal n.
 * The first signal stops the work in good order. A second leaves the rest to the guard.
 */
export async function withDisplay(
  verbosity: Verbosity,
  work: (display: Display, signal: AbortSignal) => Promise<number>,
): Promise<number> {
  const display = new Display(verbosity);
  const controller = new AbortController();
  let stopCode: number | undefined;
  onEndingSignal((name, exitCode) => {
    stopCode = exitCode;
    display.say(`Stopping on ${name}: keeping finished lines, and putting caps and servers back.`);
    controller.abort(new Error(`stopped by ${name}`));
  });
  try {
    const exitCode = await work(display, controller.signal);
    return stopCode ?? exitCode;
  } catch (error) {
    if (!stopCode) throw error;
    return stopCode;
  } finally {
    await display.close();
  }
}
