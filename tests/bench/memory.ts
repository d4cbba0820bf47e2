import { readFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { median } from "simple-statistics";
import { built, inTempFolder } from "./support/files.js";
import { figure, markdownTable } from "./support/table.js";

// As many streams as an hour at five a second would bring, in less time. Set it to 3600 for the hour itself.
const SECONDS = Number(process.env.STREAMBENCH_BENCH_SECONDS ?? 40);
const LOADS = { closed: "--concurrency 32", poisson: "--rate 500" };

async function residentMb(load, folder) {
  const flags = `--backend sim --load ${load} ${LOADS[load]} --duration-s ${SECONDS} --max-tokens 8 --prompt-length 128 --repeats 1`;
  const options = { cwd: folder, env: { XDG_STATE_HOME: join(folder, "state") }, buffer: false };
  const runner = execa(options)`${built("bin/streambench.js")} run ${flags.split(" ")} --out - --no-report`;
  const samples = [];
  let streams = 0;
  for await (const _line of runner) {
    if (++streams % 100 === 0)
      samples.push(
        Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${runner.pid}/status`, "utf8"))?.[1]) / 1024,
      );
  }
  const quarter = (index) =>
    median(
      samples.slice((index * samples.length) / 4, ((index + 1) * samples.length) / 4).filter(Number.isFinite),
    );
  return { load, streams, second: quarter(1), last: quarter(3) };
}

/** Whether the runner's memory stays flat through one long round. */
export async function benchMemory() {
  const rows = [];
  for (const load of Object.keys(LOADS)) rows.push(await inTempFolder((folder) => residentMb(load, folder)));
  const columns = {
    Load: (row) => row.load,
    Seconds: () => SECONDS,
    Streams: (row) => row.streams.toLocaleString("en-US"),
    "Second quarter, MB": (row) => figure(row.second),
    "Last quarter, MB": (row) => figure(row.last),
    Ratio: (row) => figure(row.last / row.second),
  };
  console.log(markdownTable(columns, rows));
}
