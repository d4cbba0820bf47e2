import { join } from "node:path";
import { createInterface } from "node:readline";
import { execa } from "execa";
import { pinned } from "./cores.js";
import { built, readJsonLines, script } from "./files.js";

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
  for await (const url of createInterface(child.stdout)) {
    await warmUp(url).catch((error) => stop().then(() => Promise.reject(error)));
    return { url, stop };
  }
  throw new Error(`The simulator did not start: ${(await child).stderr}`);
}

/** A server whose code is not yet compiled reads requests late, which would pass for the client's error. */
function warmUp(url) {
  const floor = script(new URL("../floor.ts", import.meta.url));
  const [streams, tokens, waves, promptWords] = ["512", "4", "3", "128"];
  return execa(...pinned("client", [...floor, url, streams, tokens, waves, promptWords]), {
    stdout: "ignore",
  });
}
