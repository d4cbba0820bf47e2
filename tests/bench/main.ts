import { join } from "node:path";
import { createSimulatedGpu } from "../../lib/simulator/gpu-state.js";
import { benchMemory } from "./memory.js";
import { benchSummarize } from "./summarize-scale.js";
import { floorClient, streambenchClient } from "./support/clients.js";
import { inTempFolder } from "./support/files.js";
import { measure, medianOfRuns, WORKLOAD, wavesFor } from "./support/measure.js";
import { PACE } from "./support/simulator.js";
import { accuracyTable, describeMachine, figure } from "./support/table.js";
import { judgeStartUp, judgeTargets, targetsTable } from "./support/targets.js";

const RUNS = 3;

/** The clients take turns, so that a slow spell of the machine falls on all alike. */
async function inTurns(clients, sizes) {
  const cells = sizes.flatMap((streams) => clients.map((client) => ({ client, streams, runs: [] })));
  for (let run = 0; run < RUNS; run++) {
    for (const { client, streams, runs } of cells)
      runs.push(await measure(client, { streams, waves: wavesFor(streams) }));
  }
  return cells.map(({ client: { name, role }, streams, runs }) => ({
    client: name,
    role,
    streams,
    ...medianOfRuns(runs),
  }));
}

async function benchTiming() {
  const rows = await inTurns([streambenchClient(), floorClient()], [16, 256, 1024]);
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
    const rows = await inTurns([at(0), at(10)], [16, 256]);
    console.log(accuracyTable(rows));
    for (const [off, on] of [rows.slice(0, 2), rows.slice(2)]) {
      const shift = on.ttft_error_p50_ms - off.ttft_error_p50_ms;
      console.log(
        `At ${on.streams} streams sampling moves the median TTFT error by ${figure(shift)} ms (target: under 0.5).`,
      );
    }
  });

const BENCHMARKS = {
  timing: benchTiming,
  sampling: benchSampling,
  memory: benchMemory,
  summarize: benchSummarize,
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
