import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { execa } from "execa";
import { pinned } from "./cores.js";
import { built, readJsonLines, script } from "./files.js";

export const PACE = { ttft_ms: 100, decode_tok_s: 50 };

/** Starts the simulator on the server's core. `stop()` resolves to its truth: a line a request. */
export async function startPinnedSimulator(folder, { isSecure, ...overrides } = {}) {
  const options = { ...PACE, prefix_cache: false, log: join(folder, "truth.jsonl"), ...overrides };
  const tls = isSecure ? await certify(folder) : undefined;
  const command = [...built("lib/simulator/entry.js"), JSON.stringify({ port: 0, options, tls })];
  const child = execa(...pinned("server", command), { reject: false, forceKillAfterDelay: 60_000 });
  const stop = async () => {
    child.kill();
    await child;
    return readJsonLines(options.log);
  };
  for await (const url of createInterface(child.stdout)) {
    await warmUp(url, folder).catch((error) => stop().then(() => Promise.reject(error)));
    return { url, stop };
  }
  throw new Error(`The simulator did not start: ${(await child).stderr}`);
}

async function certify(folder) {
  await execa({
    cwd: folder,
  })`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert -subj /CN=sim -addext subjectAltName=IP:127.0.0.1`;
  const [key, cert] = ["key", "cert"].map((name) => readFileSync(join(folder, name), "utf8"));
  return { key, cert };
}

/** Makes a Node client trust the simulator that was started in `folder`. */
export const trusting = (url, folder) =>
  url.startsWith("https") ? { NODE_EXTRA_CA_CERTS: join(folder, "cert") } : {};

/** A server whose code is not yet compiled reads requests late, which would pass for the client's error. */
function warmUp(url, folder) {
  const floor = script(new URL("../floor.ts", import.meta.url));
  const [streams, tokens, waves, promptWords] = ["512", "4", "3", "128"];
  return execa(...pinned("client", [...floor, url, streams, tokens, waves, promptWords]), {
    stdout: "ignore",
    env: trusting(url, folder),
  });
}
