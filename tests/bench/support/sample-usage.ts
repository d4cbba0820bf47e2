// sample-usage.ts PID: watches a process and its descendants until it ends, then prints what they used as JSON.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { now } from "#built/lib/util/clock.js";

const INTERVAL_MS = 50;

// A thread that has ended keeps its last reading.
const threads = new Map();

/** Notes the CPU time of each thread under `pid`, and returns each process's memory. */
function visit(pid) {
  try {
    const children = readdirSync(`/proc/${pid}/task`).flatMap((thread) => {
      const read = (name) => readFileSync(`/proc/${pid}/task/${thread}/${name}`, "utf8");
      threads.set(thread, { pid, seconds: Number.parseInt(read("schedstat"), 10) / 1e9 });
      return read("children").split(" ").filter(Boolean);
    });
    return [memoryOf(pid), ...children.flatMap(visit)];
  } catch (error) {
    if (error.code === "ENOENT" || error.code === "ESRCH") return [];
    throw error;
  }
}

function memoryOf(pid) {
  const status = readFileSync(`/proc/${pid}/status`, "utf8");
  const bytes = (name) => 1024 * Number(status.match(new RegExp(`${name}:\\s*(\\d+)`))?.[1] ?? 0);
  return { own: bytes("RssAnon"), shared: bytes("RssFile") + bytes("RssShmem"), peak: bytes("VmHWM") };
}

const sum = (values) => values.reduce((total, value) => total + value, 0);

const pid = process.argv[2];
const samples = [];
let peakBytes = 0;
while (existsSync(`/proc/${pid}`)) {
  const processes = visit(pid);
  const all = [...threads.values()];
  const [cpu_s, own_cpu_s] = [all, all.filter((thread) => thread.pid === pid)].map((some) =>
    sum(some.map(({ seconds }) => seconds)),
  );
  samples.push({ t: now(), cpu_s, own_cpu_s });
  // A tool's processes map the same libraries, so those count once.
  const total = sum(processes.map(({ own }) => own)) + Math.max(...processes.map(({ shared }) => shared));
  peakBytes = Math.max(peakBytes, total, ...processes.map(({ peak }) => peak));
  await sleep(INTERVAL_MS);
}
console.log(JSON.stringify({ samples, peak_mb: peakBytes > 0 ? peakBytes / 1e6 : null }));
