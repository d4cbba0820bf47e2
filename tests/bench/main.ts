import { join } from "node:path";
import { createSimulatedGpu } from "../../lib/simulator/gpu-state.js";
import { benchEnergy } from "./energy.js";
import { benchMemory } from "./memory.js";
import { benchPrompts } from "./prompts.js";
import { benchRecord } from "./record.js";
import { benchPage } from "./report-page.js";
import { benchSessions } from "./sessions.js";
import { benchSummarize } from "./summarize-scale.js";
import { floorClient, streambenchClient } from "./support/clients.js";
import { inTempFolder } from "./support/files.js";
import { CASES, measure, medianOfRuns, parseCase, WORKLOAD, wavesFor } from "./support/measure.js";
import { PACE } from "./support/simulator.js";
import { accuracyTable, describeMachine, figure, markdownTable } from "./support/table.js";
import { judgeStartUp, judgeTargets, targetsTable } from "./support/targets.js";
import { benchTraces } from "./traces.js";

const RUNS = Number(process.env.STREAMBENCH_BENCH_RUNS ?? 3);
const LONG_CONTEXT = { context_length: 2 ** 18, prefill_tok_s: 1e7 };

/** The clients take turns, so that a slow spell of the machine falls on all alike. */
async function inTurns(clients, cases) {
  const cells = cases.flatMap((workload) => clients.map((client) => ({ client, workload, runs: [] })));
  for (let run = 0; run < RUNS; run++) {
    for (const { client, workload, runs } of cells)
      runs.push(await measure(client, { waves: wavesFor(workload.streams), ...workload }));
  }
  return cells.map(({ client: { name, role }, workload, runs }) => ({
    client: name,
    role,
    ...workload,
    ...medianOfRuns(runs),
  }));
}

/** Both kinds of stamps, where chunks are a millisecond apart. */
async function benchFast() {
  const fast = { decodeTokS: 1000, maxTokens: 1000, waves: 4 };
  const cases = ["1", "1+2", "8", "8+2"].map((text) => ({ ...parseCase(text), ...fast }));
  const clients = ["kernel", "user"].map((stamps) => streambenchClient({ stamps }, `stamps: ${stamps}`));
  console.log(accuracyTable(await inTurns(clients, cases)));
}

async function benchTiming() {
  const rows = await inTurns([streambenchClient(), floorClient()], CASES.split(",").map(parseCase));
  const judged = judgeTargets(rows).filter(({ target }) => !target.includes("peer"));
  console.log(`${accuracyTable(rows)}\n\n${targetsTable([...judged, await judgeStartUp()])}`);
}

/** The simulated nvidia-smi starts Node for each sample, so it is a heavier neighbour than the real one. */
const benchSampling = () =>
  inTempFolder(async (folder) => {
    await createSimulatedGpu(folder);
    const at = (hz) =>
      streambenchClient(
        { "nvidia-smi": join(folder, "nvidia-smi"), "telemetry-hz": hz },
        `sampling at ${hz} Hz`,
      );
    const rows = await inTurns([at(0), at(10)], [16, 256].map(parseCase));
    console.log(accuracyTable(rows));
    for (const [off, on] of [rows.slice(0, 2), rows.slice(2)]) {
      const shift = on.ttft_error_p50_ms - off.ttft_error_p50_ms;
      console.log(
        `At ${on.streams} streams sampling moves the median TTFT error by ${figure(shift)} ms (target: under 0.5).`,
      );
    }
  });

/** 256 streams stay open while others' prompts are made and sent. */
async function benchLarge() {
  const loads = {
    "20 a second": { load: "poisson", rate: 20, concurrency: undefined, "duration-s": 20, "max-tokens": 640 },
    "3 turns a session": {
      load: "closed",
      turns: 3,
      "turn-length": 128,
      requests: 768,
      "max-tokens": "100..400",
    },
  };
  const clients = Object.entries(loads).map(([name, load]) =>
    streambenchClient({ ...load, warmup: 0 }, name),
  );
  const cases = [128, 100_000].map((promptTokens) => ({ streams: 256, promptTokens, server: LONG_CONTEXT }));
  const columns = {
    Load: (row) => row.client,
    "Prompt tokens": (row) => row.promptTokens.toLocaleString("en-US"),
    "Gap error p99, ms": (row) => figure(row.gap_error_p99_ms),
    "Event loop late p99, ms": (row) => figure(row.loop_lag_p99_ms),
    "Most, ms": (row) => figure(row.loop_lag_max_ms),
    "Send late p99, ms": (row) => figure(row.send_late_p99_ms),
    "Memory, MB": (row) => figure(row.peak_mb),
  };
  console.log(markdownTable(columns, await inTurns(clients, cases)));
}

/** Whether workers change a figure, and what a stream costs its worker and the coordinator. */
async function benchWorkers() {
  const through = (workers) => streambenchClient({ workers }, String(workers ?? "none"));
  const alike = await inTurns([undefined, 1, 2, 4].map(through), [{ streams: 256, waves: 3 }]);
  const figures = {
    Workers: (row) => row.client,
    "Median TTFT, ms": (row) => row.ttft_ms.toFixed(2),
    "Median decode, tok/s": (row) => row.decode_tok_s.toFixed(3),
    "TTFT error p99, ms": (row) => figure(row.ttft_error_p99_ms),
    "Gap error p99, ms": (row) => figure(row.gap_error_p99_ms),
  };
  const sizes = [
    { streams: 1024, promptTokens: 128, maxTokens: 64 },
    { streams: 1024, promptTokens: 128, maxTokens: 512 },
    { streams: 256, promptTokens: 100_000, maxTokens: 512, server: LONG_CONTEXT },
  ];
  const costs = await inTurns(
    [through(1)],
    sizes.map((size) => ({ ...size, waves: 4 })),
  );
  const aStream = (row, microseconds) => figure((microseconds * row.maxTokens) / 1000);
  const columns = {
    Streams: (row) => row.streams,
    "Prompt tokens": (row) => row.promptTokens,
    Chunks: (row) => row.maxTokens,
    "Worker, ms a stream": (row) => aStream(row, row.cpu_us_per_chunk - row.coordinator_us_per_chunk),
    "Coordinator, ms a stream": (row) => aStream(row, row.coordinator_us_per_chunk),
  };
  console.log(`${markdownTable(figures, alike)}\n\n${markdownTable(columns, costs)}`);
}

const BENCHMARKS = {
  timing: benchTiming,
  fast: benchFast,
  sampling: benchSampling,
  large: benchLarge,
  workers: benchWorkers,
  memory: benchMemory,
  summarize: benchSummarize,
  traces: benchTraces,
  sessions: benchSessions,
  record: benchRecord,
  prompts: benchPrompts,
  energy: benchEnergy,
  page: benchPage,
};
const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(BENCHMARKS);
if (!names.every((name) => name in BENCHMARKS)) {
  console.error(`usage: npm run bench -- [${Object.keys(BENCHMARKS).join("] [")}]`);
  process.exit(2);
}
console.log(
  `Simulated server: ${WORKLOAD.maxTokens} tokens a stream at ${PACE.decode_tok_s} tok/s. ${describeMachine()}.`,
);
for (const name of names) {
  console.log(`\n## ${name}\n`);
  await BENCHMARKS[name]();
}
