import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { formatSummary, report, summarize } from "../../lib/index.js";
import { shownIn } from "../helpers/figures.js";
import { managedServer } from "../helpers/managed.js";
import { DONE, delta, finish, mockServer, usage } from "../helpers/mock-server.js";
import {
  armRecord,
  findingCodes,
  gpuSamples,
  roundLines,
  runFile,
  waves,
  writeRun,
} from "../helpers/results.js";
import { besideAnotherClient, runBriefly, simulator } from "../helpers/runs.js";

const WATCHED = { backend: "sim", telemetry_hz: 10 };

async function pageServer(answer) {
  const server = createServer((request, reply) => answer(reply, request));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}/metrics`;
}

test("a full KV cache shows in the cell, the findings and the timeline, as the server's own log has it", async () => {
  const { url } = await simulator({ kv_tokens: 500, decode_tok_s: 100 });
  const { out, rounds, telemetry } = await runBriefly({
    ...WATCHED,
    url,
    concurrency: 6,
    max_tokens: 200,
    warmup: 1,
  });
  const summary = await summarize(out);
  const [{ server }] = summary.cells;
  expect(rounds).toMatchObject([{ page_tokens: 1200, page_requests: 6 }]);
  expect(server.preemptions).toBeGreaterThan(0);
  expect(server.waiting_max).toBeGreaterThan(0);
  expect(server.kv_usage_max).toBeGreaterThan(0.6);
  expect(telemetry.every(({ kind }) => kind === "server")).toBe(true);
  const codes = summary.findings.map(({ code }) => code);
  expect([codes.includes("preempted"), codes.includes("foreign_traffic")]).toEqual([true, false]);
  expect(formatSummary(summary)).toMatch(/the server's view/);
  expect(shownIn(await report(out))).toContain("KV cache");
});

test("a second client raises foreign_traffic", async () => {
  const { url } = await simulator();
  const { out } = await besideAnotherClient(url, () =>
    runBriefly({ ...WATCHED, url, max_tokens: 200, repeats: 2 }),
  );
  const { findings } = await summarize(out);
  expect(findings.find(({ code }) => code === "foreign_traffic").evidence).toMatch(
    /2 of 2 rounds.*our streams got 400\./,
  );
});

test.each([
  ["warm-ups and probes", { warmup: 1, probe: true, prompt: null, prompt_length: 32 }, {}],
  ["failed streams", { concurrency: 6 }, { fault: "cut_off", fault_rate: 0.5 }],
  ["a server that counts nothing in its replies", {}, { fault: "no_usage", tokens_per_chunk: 4 }],
  [
    "contexts that are filled first",
    { prompt: null, prompt_length: 32, context_depth: 64, concurrency: 4 },
    {},
  ],
  ["conversations", { prompt: null, prompt_length: 32, turns: 3 }, { reasoning_tokens: 9 }],
  ["an open loop", { load: "constant", rate: 50, duration_s: 0.3 }, {}],
])("our own traffic is not foreign, with %s", async (_, config, options) => {
  const { url } = await simulator(options);
  const { out, rounds } = await runBriefly({ ...WATCHED, url, max_tokens: 40, repeats: 2, ...config });
  expect(rounds[1].page_tokens).toBeGreaterThan(0);
  const codes = await findingCodes(out);
  expect(codes).not.toContain("foreign_traffic");
  expect(codes).not.toContain("preempted");
});

test.each([
  ["is missing", (reply) => reply.writeHead(404).end(), /HTTP 404/],
  ["never comes", () => {}, /no answer in 2 s/],
  ["is huge", (reply) => reply.end("vllm:x 1\n".repeat(600_000)), /over 4 MiB/],
  ["is a web page", (reply) => reply.end("<html>\0"), /no figures/],
])("a page that %s costs no stream, and is told of once", async (_, answer, cause) => {
  const [{ url }, server_metrics] = [await simulator(), await pageServer(answer)];
  const { out, result, warnings } = await runBriefly({ ...WATCHED, url, server_metrics, repeats: 3 });
  expect(result).toMatchObject({ status: "complete", streams: 3, failed: 0 });
  expect(warnings).toEqual([expect.stringMatching(cause)]);
  expect((await summarize(out)).cells[0].server).toBeNull();
});

test("a page of another server, which misses our tokens, is not believed, and gets no key", async () => {
  const seen = [];
  const page = await pageServer((reply, { headers }) => {
    seen.push(headers);
    reply.end(`vllm:generation_tokens_total 7\nvllm:num_preemptions_total ${seen.length}\n`);
  });
  const { url } = await simulator();
  const server_metrics = page.replace("//", "//me:hunter22@");
  const { out } = await runBriefly({ ...WATCHED, url, server_metrics, headers: { "x-api-key": "k" } });
  expect((await summarize(out)).cells[0].server).toBeNull();
  expect(seen.map((headers) => headers["x-api-key"]).filter(Boolean)).toEqual([]);
  expect(seen[0].authorization).toBe(`Basic ${btoa("me:hunter22")}`);
  expect(readFileSync(join(out, "run.json"), "utf8")).not.toContain("hunter22");
});

test("server_metrics: false asks for nothing", async () => {
  const { url } = await simulator();
  const { rounds, telemetry } = await runBriefly({ ...WATCHED, url, server_metrics: false });
  expect([rounds[0].page_tokens, telemetry]).toEqual([null, []]);
});

test("a reply's queue time and drafts reach its line and the cell", async () => {
  const { url } = await mockServer((reply, _, index) => {
    const speculative_decoding = { num_draft_tokens: 10 + 20 * index, num_accepted_draft_tokens: 5 };
    const metrics = { queue_time_ms: 10 * (index + 1), speculative_decoding };
    reply.end(delta({ content: "a" }, { metrics }) + finish() + usage(1) + DONE);
  });
  const { out, streams } = await runBriefly({ backend: "openai", url, model: "m", repeats: 2 });
  expect(streams[1]).toMatchObject({ server_queue_ms: 20, draft_tokens: 30, accepted_draft_tokens: 5 });
  expect((await summarize(out)).cells[0].server).toMatchObject({ queue_ms: 15, draft_acceptance: 0.25 });
});

test("queue time is the mean over all the page's requests, and late counts are not foreign", async () => {
  const streams = waves({ repeats: 2, concurrency: 1, token_source: "usage", max_tokens: 101 });
  const pages = [
    { page_requests: 1, page_queue_ms: 100, page_tokens: 92 },
    { page_requests: 3, page_queue_ms: 0, page_tokens: 110 },
  ];
  const summary = await summarize(
    writeRun({ streams, rounds: roundLines(streams, ({ repeat }) => pages[repeat]) }),
  );
  expect(summary.cells[0].server.queue_ms).toBe(25);
  expect(summary.findings.map(({ code }) => code)).not.toContain("foreign_traffic");
});

test.each([
  [["llama-server"], true, 300],
  [["./start-container.sh"], false, null],
  [["ssh", "-L", "8000:localhost:8000", "box", "vllm"], true, null],
])(
  "memory is the peak within the rounds, over all the arm's cards: %j",
  async (command, server_in_group, server_mib) => {
    const streams = waves({ repeats: 2, concurrency: 1 });
    const rounds = roundLines(streams, () => ({
      gpu_uuids: "GPU-0,GPU-1",
      server_start_id: "s",
      server_in_group,
    }));
    const resident = (t, rss_mib) => ({
      launch_id: rounds[0].launch_id,
      kind: "process",
      server_start_id: "s",
      t,
      rss_mib,
    });
    const telemetry = [
      ...gpuSamples(rounds, (_, { repeat }) => ({ memory_used_mib: 1000 + repeat })),
      ...[
        resident(rounds[0].t_start + 1, 300),
        resident(rounds[1].t_start + 1, 200),
        resident(rounds[1].t_end + 5, 900),
      ],
    ];
    const run = runFile({ arms: [armRecord("a", { model_mib: 50 }, { server: { command } })] });
    const { cells } = await summarize(writeRun({ streams, rounds, telemetry, run }));
    expect(cells[0].memory).toEqual({ gpu_mib: 2002, server_mib, model_mib: 50 });
  },
);

test("a managed server's resident memory, and the size that it states, are reported", async () => {
  const server = await managedServer({ decode_tok_s: 100 });
  const { out } = await runBriefly({
    ...WATCHED,
    ...server,
    backend: "ollama",
    model: "sim",
    max_tokens: 150,
    warmup: 1,
  });
  const [{ memory }] = (await summarize(out)).cells;
  expect(memory.model_mib).toBe(4096);
  expect(memory.server_mib).toBeGreaterThan(20);
});

test("a page that lags in one cell raises nothing in another, and a count that misses a round is not the cell's", async () => {
  const fields = { repeats: 2, token_source: "usage", max_tokens: 101 };
  const streams = [
    ...waves({ ...fields, concurrency: 1 }),
    ...waves({ ...fields, concurrency: 8, at: 2000 }),
  ];
  const rounds = roundLines(streams, ({ concurrency, repeat }) => ({
    page_tokens: concurrency === 1 ? 400 : 500,
    page_preemptions: repeat === 0 ? 3 : null,
  }));
  const { cells, findings } = await summarize(writeRun({ streams, rounds }));
  expect(findings.map(({ code }) => code)).not.toContain("foreign_traffic");
  expect(cells[0].server?.preemptions ?? null).toBeNull();
  expect(findings.find(({ code }) => code === "preempted").evidence).toMatch(
    /3 preemptions during 1 stream\b/,
  );
});
