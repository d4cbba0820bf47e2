import { constants } from "node:os";
import { favourClockThread } from "../util/favour-clock.js";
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

export interface Interrupts {
  signal: AbortSignal;
  /** 128 + n after signal n. */
  exitCode: number | undefined;
}

/** The first signal stops the work in good order. A second leaves the rest to the guard. */
function catchSignals(say: (text: string) => void): Interrupts {
  const controller = new AbortController();
  const interrupts: Interrupts = { signal: controller.signal, exitCode: undefined };
  let firstAt = 0;
  for (const name of ENDING) {
    process.on(name, () => {
      // Node undoes nohup, so its usual sign stands in for it.
      if (name === "SIGHUP" && !process.stderr.isTTY) return;
      if (interrupts.exitCode === undefined) {
        interrupts.exitCode = 128 + constants.signals[name];
        firstAt = Date.now();
        say(`Stopping on ${name}: keeping finished lines, and putting caps and servers back.`);
        controller.abort(new Error(`stopped by ${name}`));
      } else if (Date.now() - firstAt > 300) {
        // Sooner than that it is the same signal again, passed on by npm or a shell.
        process.exit(interrupts.exitCode);
      }
    });
  }
  // Past a file-size limit the write fails, which is handled, unless this signal ends the process first.
  process.on("SIGXFSZ", () => {});
  return interrupts;
}

/** Runs a command that a signal may stop. Resolves to its exit code, or to the signal's. */
export async function withDisplay(
  verbosity: Verbosity,
  work: (display: Display, signal: AbortSignal) => Promise<number>,
): Promise<number> {
  favourClockThread();
  const display = new Display(verbosity);
  const interrupts = catchSignals(display.say);
  try {
    const exitCode = await work(display, interrupts.signal);
    return interrupts.exitCode ?? exitCode;
  } catch (error) {
    if (interrupts.exitCode === undefined) throw error;
    return interrupts.exitCode;
  } finally {
    await display.close();
  }
}
