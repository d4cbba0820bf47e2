import yargs from "yargs";
import { hideBin } from "yargs/helpers";
import { CASES, measure, medianOfRuns, parseCase, WORKLOAD, wavesFor } from "../support/measure.js";
import { PACE } from "../support/simulator.js";
import { accuracyTable, caseName, describeMachine } from "../support/table.js";
import { judgeStartUp, judgeTargets, targetsTable } from "../support/targets.js";
import { withPeersFolder } from "./install.js";
import { TOOLS } from "./tools.js";

const list = (text) => String(text).split(",");

const options = yargs(hideBin(process.argv))
  .scriptName("npm run bench:peers --")
  .usage("Scores streambench and its peers against a simulated server that logs the truth.")
  .options({
    tools: {
      default: Object.keys(TOOLS),
      choices: Object.keys(TOOLS),
      coerce: list,
      describe: "Clients to run",
    },
    streams: {
      default: CASES,
      coerce: (text) => list(text).map(parseCase),
      describe: "Streams at once; 256+2 puts two busy loops on the client's cores, and 256tls uses HTTPS",
    },
    runs: { default: 3, describe: "Runs of each client at each size" },
    waves: {
      type: "number",
      describe: "Measured requests in a run, in multiples of --streams; by default 48 at least",
    },
    minutes: { default: 12, describe: "Repeat no run that would end later than this; installing is extra" },
  })
  .check(({ streams, runs, waves = 1, minutes }) => {
    const counts = [...streams.flatMap((each) => [each.streams, each.busy + 1]), runs, waves, minutes];
    return counts.every((count) => Number.isInteger(count) && count > 0) || "Give whole numbers above 0.";
  })
  .example("$0 --tools streambench,floor,aiperf --streams 256 --runs 5", "")
  .epilogue("The peers take 17 GB. Set STREAMBENCH_PEERS to a folder to keep them there for next time.")
  .version(false)
  .strict()
  .parseSync();

async function runOnce(cell) {
  const start = performance.now();
  try {
    cell.runs.push(
      await measure(cell.client, {
        streams: cell.streams,
        busy: cell.busy,
        isSecure: cell.isSecure,
        waves: options.waves ?? wavesFor(cell.streams),
      }),
    );
  } catch (error) {
    cell.failures++;
    console.error(error.message);
  }
  cell.tookMs = performance.now() - start;
  console.error(`${cell.client.name}, ${caseName(cell)}: ${Math.round(cell.tookMs / 1000)} s`);
}

/** The clients take turns, so that a slow spell of the machine falls on all alike. */
async function runAll(clients) {
  const deadline = performance.now() + options.minutes * 60_000;
  const cells = options.streams.flatMap((each) =>
    clients
      .filter(({ hasTls }) => hasTls || !each.isSecure)
      .map((client) => ({ client, ...each, runs: [], failures: 0 })),
  );
  for (const cell of cells) await runOnce(cell);
  const repeated = affordable(cells, deadline - performance.now());
  for (let run = 1; run < options.runs; run++) {
    for (const cell of repeated) await runOnce(cell);
  }
  return cells;
}

/** The cells whose other runs fit into the time that is left, quickest first. */
function affordable(cells, leftMs) {
  let spentMs = 0;
  return cells
    .toSorted((one, other) => one.tookMs - other.tookMs)
    .filter((cell) => {
      spentMs += cell.tookMs * (options.runs - 1);
      return spentMs <= leftMs;
    });
}

const machine = describeMachine();
const cells = await withPeersFolder(async (folder) => {
  const clients = [];
  for (const name of options.tools) clients.push(await TOOLS[name](folder));
  return runAll(clients);
});
const rows = cells.map(({ client, runs, ...cell }) => ({
  ...cell,
  client: client.name,
  role: client.role,
  ...medianOfRuns(runs),
}));

console.log(
  `Simulated server: ${WORKLOAD.maxTokens} tokens a stream at ${PACE.decode_tok_s} tok/s. ${machine}.\n`,
);
console.log(accuracyTable(rows));
console.log(`\n${targetsTable([...judgeTargets(rows), await judgeStartUp()])}`);
if (rows.some((row) => row.failures > 0)) process.exitCode = 1;
