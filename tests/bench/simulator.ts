// Does the simulator keep up? Runs the floor client against it, and compares its truth log with what was asked of it.
//   tsx tests/bench/simulator.ts [STREAMS...]
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { availableParallelism, tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { quantile } from "simple-statistics";

const [TTFT_MS, TOKENS, TOKENS_A_SECOND, WAVES] = [100, 128, 50, 3];
const ENTRY = fileURLToPath(import.meta.resolve("#built/lib/simulator/entry.js"));
const FLOOR = fileURLToPath(new URL("floor.ts", import.meta.url));
const canPin = process.platform === "linux" && availableParallelism() > 1;

function nodeOnCore(core, args) {
  return canPin
    ? execa("taskset", ["-c", String(core), process.execPath, ...args], { reject: false })
    : execa(process.execPath, args, { reject: false });
}

function parseLines(text) {
  return text
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}

async function measure(streams, log) {
  const options = { ttft_ms: TTFT_MS, prefill_tok_s: 1e9, decode_tok_s: TOKENS_A_SECOND, log };
  const server = nodeOnCore(0, [ENTRY, JSON.stringify({ options })]);
  const url = String(await once(server.stdout, "data")).trim();
  const client = await nodeOnCore(1, [
    "--import",
    "tsx",
    FLOOR,
    url,
    ...[streams, TOKENS, WAVES].map(String),
  ]);
  server.kill();
  await server;
  if (client.failed) throw new Error(`the floor client failed: ${client.stderr}`);
  const truths = new Map(parseLines(readFileSync(log, "utf8")).map((truth) => [truth.id, truth]));
  return parseLines(client.stdout)
    .filter(({ wave }) => wave === WAVES - 1)
    .map((seen) => ({ sent: seen.t_send, ...truths.get(seen.id) }));
}

function spread(values) {
  return [0.5, 0.99].map((p) => quantile(values, p).toFixed(2)).join(" / ");
}

function summarize(truths) {
  const lateness = ({ token_times: times }) =>
    times.map((time, index) => 1000 * (time - times[0] - index / TOKENS_A_SECOND));
  const speed = (truth) => (TOKENS - 1) / (truth.t_last_token - truth.t_first_token);
  return {
    "arrival late, ms": spread(truths.map((truth) => 1000 * (truth.t_received - truth.sent))),
    "first token late, ms": spread(
      truths.map((truth) => 1000 * (truth.t_first_token - truth.t_received) - TTFT_MS),
    ),
    "any token late, ms": spread(truths.flatMap(lateness)),
    "speed off, %": spread(truths.map((truth) => 100 * Math.abs(speed(truth) / TOKENS_A_SECOND - 1))),
  };
}

const folder = mkdtempSync(join(tmpdir(), "streambench-bench-"));
const table = {};
try {
  for (const streams of process.argv.length > 2 ? process.argv.slice(2) : [16, 256, 1024]) {
    table[streams] = summarize(await measure(streams, join(folder, `${streams}.jsonl`)));
  }
} finally {
  rmSync(folder, { recursive: true });
}
console.log(`Simulated streams at ${TOKENS_A_SECOND} tok/s; median / p99 in the last of ${WAVES} waves`);
console.table(table);
