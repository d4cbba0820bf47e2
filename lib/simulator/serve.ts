import { constants } from "node:os";
import { favourClockThread } from "../util/favour-clock.js";
import type { Simulator } from "./server.js";

const SIGNALS = ["SIGINT", "SIGTERM"] as const;

/** Serves until a signal or a simulated crash, closes the server, and resolves to the exit code. */
export async function serveUntilStopped(
  simulator: Simulator,
  onReady: (url: string) => void,
): Promise<number> {
  const stopped = new Promise<number>((resolve) => {
    // The listeners stay, so that a second signal cannot cut the log short.
    for (const signal of SIGNALS) process.on(signal, () => resolve(128 + constants.signals[signal]));
    simulator.crashed.then(() => resolve(1));
  });
  favourClockThread();
  onReady(simulator.url);
  const exitCode = await stopped;
  await simulator.close();
  return exitCode;
}
