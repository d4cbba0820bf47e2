import { mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { join as joinCommand } from "shlex";
import { median, sum } from "simple-statistics";
import yargs from "yargs";
import { hideBin } from "yargs/helpers";
import { llamaServer, startOnPort } from "../../real/support/servers.js";
import { makeTinyModel } from "../../real/support/tiny-model.js";
import { streambenchClient } from "../support/clients.js";
import { pinned } from "../support/cores.js";
import { inTempFolder } from "../support/files.js";
import { runClient, WORKLOAD } from "../support/measure.js";
import { describeMachine, markdownTable } from "../support/table.js";
import { withPeersFolder } from "./install.js";
import { TOOLS } from "./tools.js";

const PROMPT = "Write a long story about the keeper of a lighthouse, and the winter when the lamp went out.";

const options = yargs(hideBin(process.argv))
  .scriptName("npm run bench:agree --")
  .usage("Sets streambench's and a peer's counts and decode speed beside those of one real llama-server.")
  .options({
    // vllm bench loses requests here: it sends on sockets that llama-server is closing.
    peer: { default: "aiperf", choices: ["aiperf", "guidellm"] },
    model: { type: "string", describe: "A GGUF file; by default a tiny model of random weights" },
    requests: { default: 10, describe: "Measured requests of each client, one at a time" },
  })
  .check(({ requests }) => (Number.isInteger(requests) && requests > 0) || "Give a whole number above 0.")
  .example("$0 --model studies/smollm2/models/q8_0.gguf", "")
  .version(false)
  .strict()
  .parseSync();

async function pinnedLlamaServer(settings) {
  const { command, env } = await llamaServer(settings);
  return { command: `${joinCommand(pinned("server", []).flat())} ${command}`, env };
}

/** The server's own account of its last `count` requests. Only its log has this for every client. */
function serverAccount(log, count) {
  const text = readFileSync(log, "utf8");
  const last = (pattern) =>
    [...text.matchAll(pattern)]
      .slice(-count)
      .map(([, ms, tokens]) => ({ ms: Number(ms), tokens: Number(tokens) }));
  return {
    prefills: last(/prompt eval time = *([\d.]+) ms \/ *(\d+) tokens/g),
    decodes: last(/(?<!prompt) eval time = *([\d.]+) ms \/ *(\d+) tokens/g),
  };
}

// The server's speed changes from one client's turn to the next, so each is held against its own requests.
async function compare(client, job, log) {
  mkdirSync(job.folder);
  const { records } = await runClient(client, job);
  if (records.length !== job.waves)
    throw new Error(`${client.name}: ${records.length} of ${job.waves} succeeded.`);
  const { prefills, decodes } = serverAccount(log, job.waves);
  const total = (rows, key) => sum(rows.map((row) => row[key]));
  const serverSpeed = (skipped) => median(decodes.map(({ ms, tokens }) => (1000 * (tokens - skipped)) / ms));
  return {
    name: client.name,
    prompt: [total(records, "prompt_tokens"), total(prefills, "tokens")],
    output: [total(records, "completion_tokens"), total(decodes, "tokens")],
    speed: median(records.map((record) => record.decode_tok_s)),
    serverSpeed: serverSpeed(1),
    statedSpeed: serverSpeed(0),
  };
}

async function compareAll(clients, folder) {
  const log = join(folder, "server.log");
  const model = options.model ?? makeTinyModel(join(folder, "tiny.gguf"));
  const settings = { model, alias: "model", slots: 1, args: ["--no-cache-prompt", "--log-file", log] };
  const { url, stop } = await startOnPort(pinnedLlamaServer, settings, { readyPath: "/health" });
  const job = { ...WORKLOAD, url, model: "model", prompt: PROMPT, streams: 1, waves: options.requests };
  try {
    const rows = [];
    for (const [index, client] of clients.entries()) {
      rows.push(await compare(client, { ...job, folder: join(folder, `client-${index}`) }, log));
    }
    return rows;
  } finally {
    await stop();
  }
}

const machine = describeMachine();
const ours = streambenchClient({
  backend: "llamacpp",
  prompt: PROMPT,
  "prompt-length": undefined,
  "prefix-cache": "reuse",
});
const rows = await withPeersFolder(async (peersFolder) => {
  const peer = await TOOLS[options.peer](peersFolder);
  return inTempFolder((folder) => compareAll([ours, peer], folder));
});

const columns = {
  Client: (row) => row.name,
  "Prompt tokens: client, server": (row) => row.prompt.join(", "),
  "Output tokens: client, server": (row) => row.output.join(", "),
  "Decode, tok/s": (row) => row.speed.toFixed(2),
  "Server, (n − 1) / time": (row) => row.serverSpeed.toFixed(2),
  Gap: (row) => `${(100 * (row.speed / row.serverSpeed - 1)).toFixed(2)}%`,
  "Server, as it states it": (row) => row.statedSpeed.toFixed(2),
};
console.log(`llama-server, ${options.requests} requests a client, median speeds. ${machine}.\n`);
console.log(markdownTable(columns, rows));
console.log(
  "\nllama-server divides all n tokens by the time from the first to the last, which spans n − 1 of them.",
);
if (rows.some((row) => row.prompt[0] !== row.prompt[1] || row.output[0] !== row.output[1]))
  process.exitCode = 1;
