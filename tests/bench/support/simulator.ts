import { join } from "node:path";
import { createInterface } from "node:readline";
import { execa } from "execa";
import { pinned } from "./cores.js";
import { built, readJsonLines } from "./files.js";

export const PACE = { ttft_ms: 100, decode_tok_s: 50 };

/** Starts the simulator on the server's core. `stop()` resolves to its truth: a line a request. */
export async function startPinnedSimulator(folder, overrides = {}) {
  const options = { ...PACE, prefix_cache: false, log: join(folder, "truth.jsonl"), ...overrides };
  const command = [...built("lib/simulator/entry.js"), JSON.stringify({ port: 0, options })];
  const child = execa(...pinned("server", command), { reject: false, forceKillAfterDelay: 60_000 });
  const stop = async () => {
    child.kill();
    await child;
    return readJsonLines(options.log);
  };
  for await (const url of createInterface(child.stdout)) return { url, stop };
  throw new Error(`The simulator did not start: ${(await child).stderr}`);
}
