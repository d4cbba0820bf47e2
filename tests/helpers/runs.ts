import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished, vi } from "vitest";
import { run } from "../../lib/index.js";
import { startSimulator } from "../../lib/simulator/server.js";
import { readLines, streambench, tempFolder } from "./cli.js";

/** The least that makes a run: one round, and nothing around it. */
export const BRIEF = { repeats: 1, warmup: 0, probe: false, max_tokens: 8, prompt: "Hello", telemetry_hz: 0 };

export const readRun = (out) => ({
  out,
  streams: readLines(join(out, "streams.jsonl")),
  rounds: readLines(join(out, "rounds.jsonl")),
  chunks: readLines(join(out, "chunks.jsonl")),
  warmup: readLines(join(out, "warmup.jsonl")),
  abandoned: readLines(join(out, "abandoned.jsonl")),
  telemetry: readLines(join(out, "telemetry.jsonl")),
  get run() {
    return JSON.parse(readFileSync(join(out, "run.json"), "utf8"));
  },
});

export function useStateIn(folder) {
  vi.stubEnv("XDG_STATE_HOME", join(folder, "state"));
  onTestFinished(() => vi.unstubAllEnvs());
}

/** Runs a config in this process, on top of BRIEF, and reads what it wrote. */
export async function runBriefly(config, { folder = tempFolder(), ...options } = {}) {
  useStateIn(folder);
  const out = join(folder, "run");
  const warnings = [];
  const onLog = (level, message) => level === "warn" && warnings.push(message);
  const result = await run({ ...BRIEF, ...config }, { out, onLog, ...options });
  return Object.assign(readRun(out), { result, warnings });
}

/** Starts the CLI on a config, on top of BRIEF, with `cwd/run` as its folder. */
export function startRun(cwd, config, args = ["--out", "run"], options = {}) {
  writeFileSync(join(cwd, "arms.json"), JSON.stringify({ ...BRIEF, ...config }));
  return streambench(["run", "arms.json", "--no-report", ...args], { cwd, ...options });
}

export async function simulator(options = {}, place = {}) {
  const server = await startSimulator({ ttft_ms: 1, decode_tok_s: 1000, ...options }, place);
  onTestFinished(() => server.close());
  return server;
}

export const eventually = (check, timeout = 60_000) => vi.waitFor(check, { timeout, interval: 10 });

/** The command lines of live processes that were started with `cwd` as their folder. */
export function processesIn(cwd) {
  return readdirSync("/proc").flatMap((pid) => {
    try {
      const isOurs =
        /^\d+$/.test(pid) && readFileSync(`/proc/${pid}/environ`, "utf8").includes(join(cwd, "state"));
      return isOurs ? [readFileSync(`/proc/${pid}/cmdline`, "utf8").replaceAll("\0", " ")] : [];
    } catch {
      return [];
    }
  });
}

export const keyOf = (line) => `${line.arm} ${line.cell} ${line.repeat} ${line.stream_index}`;

/** Does `work` while a second client keeps asking the server for completions. */
export async function besideAnotherClient(url, work) {
  const body = JSON.stringify({ prompt: "Hi", max_tokens: 10, ignore_eos: true });
  const request = { method: "POST", headers: { "content-type": "application/json" }, body };
  let isOn = true;
  const other = (async () => {
    while (isOn) await (await fetch(`${url}/v1/completions`, request)).text();
  })();
  return work().finally(() => {
    isOn = false;
    return other;
  });
}
