import { favourClockThread } from "../util/favour-clock.js";
import { Display, type Verbosity } from "./progress.js";
import { catchSignals } from "./signals.js";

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
