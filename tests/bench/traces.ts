import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { quantile } from "simple-statistics";
import { summarize } from "../../lib/api/summarize.js";
import { pinned } from "./support/cores.js";
import { built, inTempFolder } from "./support/files.js";
import { startPinnedSimulator } from "./support/simulator.js";
import { figure, markdownTable } from "./support/table.js";

const TRACES = process.env.TRACES ?? fileURLToPath(new URL("../../../shared/data/traces", import.meta.url));
const SERVER = { prefix_cache: true, prefill_tok_s: 200_000, decode_tok_s: 100, context_length: 2 ** 18 };

/** Only sleeps, and prints how late it woke for each time that was due. That much lateness is the machine's. */
const BARE_TIMER = `
  let due = performance.now();
  (function wake() {
    for (; due <= performance.now(); due += 20) console.log(performance.now() - due);
    setTimeout(wake, due - performance.now());
  })();`;

const replay = (name) =>
  inTempFolder(async (folder) => {
    const { url, stop } = await startPinnedSimulator(folder, SERVER);
    const flags = ["--backend", "vllm", "--url", url, "--load", "trace", "--trace-file", join(TRACES, name)];
    const command = [
      ...built("bin/streambench.js"),
      "run",
      ...flags,
      "--repeats",
      "1",
      "--duration-s",
      "240",
      "--no-report",
      "--out",
      join(folder, "run"),
    ];
    const timer = execa(...pinned("client", [process.execPath, "-e", BARE_TIMER]), {
      reject: false,
      lines: true,
      timeout: 600_000,
    });
    await execa(...pinned("client", command), { env: { XDG_STATE_HOME: folder } }).finally(() => {
      timer.kill();
      return stop();
    });
    const [cell] = (await summarize(join(folder, "run"))).cells;
    return { name, ...cell, ...cell.delivery, timerLateMs: quantile((await timer).stdout.map(Number), 0.99) };
  });

/** Replays each trace of a folder at its own speed, for four minutes at most. */
export async function benchTraces() {
  if (!existsSync(TRACES)) return console.log(`Skipped: name a folder of traces in TRACES.`);
  const rows = [];
  for (const name of readdirSync(TRACES)) rows.push(await replay(name));
  const ratio = ({ delivered, asked }) => (delivered / asked).toFixed(4);
  const columns = {
    Trace: (row) => row.name,
    Requests: (row) => row.ok,
    "Prompt tokens, got ÷ asked": (row) => ratio(row.prompt_tokens),
    Output: (row) => ratio(row.output_tokens),
    "Send late p50, ms": (row) => figure(row.send_late_ms.p50),
    "p99, ms": (row) => figure(row.send_late_ms.p99),
    "A bare timer's p99, ms": (row) => figure(row.timerLateMs),
    "Cache hits, %": (row) => figure(100 * row.cache_hit_share),
    "Ceiling, %": (row) => figure(100 * row.cache_hit_ceiling),
  };
  console.log(markdownTable(columns, rows));
}
