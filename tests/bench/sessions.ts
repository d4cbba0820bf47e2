import { appendFileSync, existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { built, inTempFolder } from "./support/files.js";
import { startPinnedSimulator } from "./support/simulator.js";
import { figure, markdownTable } from "./support/table.js";

const AGENTS = fileURLToPath(new URL("../../../shared/data/agents", import.meta.url));
const SERVER = { prefill_tok_s: 1e7, decode_tok_s: 20_000, tokens_per_chunk: 16 };
const FILES = { "weka-session.json": "id", "mlperf-agentic.jsonl": "conversation_id" };
const CASES = [
  [1, 4],
  [10, 4],
  [1000, 4],
  [5000, 4],
  [5000, 64],
];

const replay = (name, copies, live) =>
  inTempFolder(async (folder) => {
    const [path, text] = [join(folder, "sessions.jsonl"), readFileSync(join(AGENTS, name), "utf8").trim()];
    const rows = (name.endsWith("l") ? text.split("\n") : [text]).map((row) => JSON.parse(row));
    for (let copy = 0; copy < copies; copy++)
      appendFileSync(
        path,
        rows.map((row) => `${JSON.stringify({ ...row, [FILES[name]]: `s${copy}` })}\n`).join(""),
      );
    const { url, stop } = await startPinnedSimulator(folder, SERVER);
    const flags = `--backend vllm --url ${url} --concurrency ${live} --requests 400 --max-pause-s 0 --repeats 1 --out - --no-report`;
    const options = { cwd: folder, env: { XDG_STATE_HOME: folder }, buffer: false };
    const runner = execa(
      options,
    )`${built("bin/streambench.js")} run ${flags.split(" ")} --sessions-file ${path}`;
    let peakMb = 0;
    try {
      for await (const _line of runner) {
        const status = existsSync(`/proc/${runner.pid}`)
          ? readFileSync(`/proc/${runner.pid}/status`, "utf8")
          : "";
        peakMb = Number(/VmHWM:\s*(\d+)/.exec(status)?.[1]) / 1024 || peakMb;
      }
    } finally {
      await stop();
    }
    return { name, copies, live, peakMb, fileMb: statSync(path).size / 2 ** 20 };
  });

/** Whether the runner's memory follows the live sessions, and not the file. */
export async function benchSessions() {
  if (!existsSync(AGENTS)) return console.log("Skipped: ../shared/data/agents is absent.");
  const rows = [];
  for (const name of Object.keys(FILES))
    for (const [copies, live] of CASES) rows.push(await replay(name, copies, live));
  const columns = {
    File: (row) => row.name,
    Copies: (row) => row.copies,
    "File, MB": (row) => figure(row.fileMb),
    "Live sessions": (row) => row.live,
    "Peak memory, MB": (row) => figure(row.peakMb),
    Ratio: (row) => figure(row.peakMb / rows.find(({ name }) => name === row.name).peakMb),
  };
  console.log(markdownTable(columns, rows));
}
