import { once } from "node:events";
import { createWriteStream, mkdtempSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { execa } from "execa";
import { median } from "simple-statistics";
import { seededRandom } from "../../lib/util/random.js";
import { jsonl, waves } from "../helpers/results.js";

const BIN = fileURLToPath(new URL("../../dist/bin/streambench.js", import.meta.url));
const LINES = Number(process.env.BENCH_LINES ?? 1_000_000);
const RUNS = 3;
const CONCURRENCY = 16;
const ARMS = 10;

const BARE_LOOP = `
  import { createReadStream } from "node:fs";
  import { createInterface } from "node:readline";
  for await (const line of createInterface({ input: createReadStream(process.argv[1]) })) JSON.parse(line);`;
const REPORT_MEMORY = `data:text/javascript,process.on("exit",()=>console.error(process.resourceUsage().maxRSS))`;

/** Full lines, with a text and a prompt of their own each, in waves of 16. */
async function writeLines(path, count) {
  const random = seededRandom("summarize-scale");
  const file = createWriteStream(path);
  for (let round = 0; round < count / CONCURRENCY; round++) {
    const each = () => ({
      repeat: Math.floor(round / ARMS),
      ttft: 90 + 20 * random(),
      speed: 45 + 10 * random(),
      cached_tokens: 3,
    });
    const fields = { repeats: 1, concurrency: CONCURRENCY, arm: `arm-${round % ARMS}`, at: 3 * round, each };
    if (!file.write(jsonl(waves(fields)))) await once(file, "drain");
  }
  await once(file.end(), "close");
}

async function measure(args) {
  const { durationMs, stdout, stderr } = await execa(process.execPath, ["--import", REPORT_MEMORY, ...args]);
  return { seconds: durationMs / 1000, megabytes: (Number(stderr.split("\n").at(-1)) * 1024) / 1e6, stdout };
}

// The two take turns, so that a busy spell of the machine touches both.
async function compareOn(path, count) {
  const runs = [];
  for (let run = 0; run < RUNS; run++) {
    const bare = await measure(["--input-type=module", "-e", BARE_LOOP, path]);
    const ours = await measure([BIN, "summarize", path, "--format", "json"]);
    const counted = JSON.parse(ours.stdout).cells.reduce((sum, cell) => sum + cell.ttft_ms.count, 0);
    if (counted < count) throw new Error(`summarize counted ${counted} of ${count} lines`);
    runs.push({ bare, ours });
  }
  return {
    bare: median(runs.map(({ bare }) => bare.seconds)),
    ours: median(runs.map(({ ours }) => ours.seconds)),
    ratio: median(runs.map(({ bare, ours }) => ours.seconds / bare.seconds)),
    megabytes: Math.max(...runs.map(({ ours }) => ours.megabytes)),
  };
}

export async function benchSummarize(): Promise<void> {
  const folder = mkdtempSync(join(tmpdir(), "streambench-bench-"));
  const path = join(folder, "lines.jsonl");
  const results = [];
  console.log(`summarize against a loop that only reads and parses (medians of ${RUNS} runs)\n`);
  console.log("| Lines | File | Bare loop | summarize | Ratio | Peak memory |\n|--:|--:|--:|--:|--:|--:|");
  try {
    for (const count of [LINES / 10, LINES]) {
      await writeLines(path, count);
      const result = await compareOn(path, count);
      const { bare, ours, ratio, megabytes } = result;
      const size = `${Math.round(statSync(path).size / 1e6)} MB`;
      const times = [bare, ours].map((seconds) => `${seconds.toFixed(1)} s`);
      const row = [
        count.toLocaleString("en-US"),
        size,
        ...times,
        ratio.toFixed(2),
        `${Math.round(megabytes)} MB`,
      ];
      console.log(`| ${row.join(" | ")} |`);
      results.push(result);
    }
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
  console.log(`\nTen times the lines took ${(results[1].ours / results[0].ours).toFixed(1)} times the time.`);
  console.log("Targets at a million lines: a ratio of at most 1.5, under 400 MB, and at most 11 times.");
}

if (import.meta.url === pathToFileURL(process.argv[1]).href) await benchSummarize();
