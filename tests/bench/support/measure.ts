import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { pinned } from "./cores.js";
import {
  cpuPerChunk,
  cpuWhileStreaming,
  joinToTruth,
  quantileOf,
  serverLateness,
  timingErrors,
} from "./errors.js";
import { inTempFolder, script } from "./files.js";
import { PACE, startPinnedSimulator, trusting } from "./simulator.js";

export const WORKLOAD = { model: "sim", promptTokens: 128, maxTokens: 128, waves: 1 };
/** One stall of the machine covers a whole small wave, and would pass for the median. */
export const wavesFor = (streams) => Math.ceil(48 / streams);
const TIMEOUT_MS = 600_000;
/** It ends by itself when the benchmark is gone. */
const BUSY_LOOP = [
  "sh",
  "-c",
  "while [ -d /proc/$PPID ]; do i=0; while [ $i -lt 9999 ]; do i=$((i+1)); done; done",
];

/** `256+2` is 256 streams beside two busy loops, and `256tls` is 256 over HTTPS. */
export function parseCase(text) {
  const [streams, busy = 0] = String(text).replace(/tls$/, "").split("+").map(Number);
  return { streams, busy, isSecure: String(text).endsWith("tls") };
}
export const CASES = "16,256,256+2,256tls,1024";

/**
 * Runs a client on the client's cores, and returns its records and what it used.
 *
 * A job is `{url, folder, streams, model, promptTokens, maxTokens, waves}`: `streams` requests of warm-up, then
 * `streams × waves` measured ones, `streams` at a time. A client is `{name, command(job), env?, read(job)}`.
 * `read` gives the measured requests that succeeded, under a stream line's names: `text_sha256` (or `id`),
 * `ttft_ms`, `decode_tok_s`, `t_first_token` (monotonic, or null), `prompt_tokens` and `completion_tokens`,
 * and `gaps_ms` if the client keeps them.
 */
export async function runClient(client, job) {
  // Output goes straight to files, so that this process has nothing to do while the clock runs.
  const logs = ["client.out", "client.err"].map((name) => join(job.folder, name));
  const files = logs.map((path) => openSync(path, "w"));
  const child = spawn(...pinned("client", client.command(job)), {
    cwd: job.folder,
    env: {
      ...process.env,
      XDG_STATE_HOME: join(job.folder, "state"),
      NO_COLOR: "1",
      ...trusting(job.url, job.folder),
      ...client.env,
    },
    stdio: ["ignore", ...files],
    timeout: TIMEOUT_MS,
  });
  for (const file of files) closeSync(file);
  const sampler = script(new URL("sample-usage.ts", import.meta.url));
  // Merely niced, the sampler can keep the waking server waiting for milliseconds.
  const sampling = execa(...pinned("server", ["chrt", "--idle", "0", ...sampler, String(child.pid)]));
  const [[code, signal], { stdout }] = await Promise.all([once(child, "exit"), sampling]);
  if (code !== 0) {
    const lastWords = logs.map((path) => readFileSync(path, "utf8").slice(-1500)).join("\n");
    throw new Error(`${client.name} ended with ${code ?? signal}:\n${lastWords}`);
  }
  return { records: client.read(job), usage: JSON.parse(stdout) };
}

/** One run of a client against a simulator of its own, scored against the truth. `busy` loops share the client's cores. */
export function measure(client, { busy = 0, decodeTokS = PACE.decode_tok_s, isSecure, server, ...workload }) {
  return inTempFolder(async (folder) => {
    const simulator = await startPinnedSimulator(folder, { decode_tok_s: decodeTokS, isSecure, ...server });
    const job = { ...WORKLOAD, ...workload, url: simulator.url, folder };
    const loops = Array.from({ length: busy }, () =>
      spawn(...pinned("client", BUSY_LOOP), { stdio: "ignore" }),
    );
    const { records, usage } = await runClient(client, job).finally(() => {
      for (const loop of loops) loop.kill();
      return simulator.stop();
    });
    const truth = await simulator.stop();
    const pairs = joinToTruth(records, truth);
    return {
      lost: job.streams * job.waves - pairs.length,
      ...timingErrors(pairs),
      ...cpuPerChunk(pairs, truth, usage.samples),
      coordinator_us_per_chunk: cpuPerChunk(
        pairs,
        truth,
        usage.samples.map(({ t, own_cpu_s }) => ({ t, cpu_s: own_cpu_s })),
      ).cpu_us_per_chunk,
      ...ownMedians(records),
      ...cpuWhileStreaming(pairs, usage.samples, job.streams),
      peak_mb: usage.peak_mb,
      ...client.ownFigures?.(job),
      ...serverLateness(pairs, decodeTokS),
    };
  });
}

const ownMedians = (records) =>
  Object.fromEntries(
    ["ttft_ms", "decode_tok_s"].map((name) => [
      name,
      quantileOf(
        records.map((record) => record[name]),
        0.5,
      ),
    ]),
  );

/** Each measure's median over `runs`, and the sum of the streams that were lost. */
export function medianOfRuns(runs) {
  const valuesOf = (key) => runs.map((run) => run[key]);
  const medians = Object.keys(runs[0] ?? {}).map((key) => [key, quantileOf(valuesOf(key), 0.5)]);
  const lost = valuesOf("lost").reduce((total, count) => total + count, 0);
  return { ...Object.fromEntries(medians), runs: runs.length, lost };
}
