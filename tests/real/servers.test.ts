import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { report } from "../../lib/api/report.js";
import { summarize } from "../../lib/api/summarize.js";
import { freePort } from "../../lib/host/ports.js";
import { groupMembers } from "../../lib/host/processes.js";
import { streambench, tempFolder } from "../helpers/cli.js";
import { findingCodes } from "../helpers/results.js";
import {
  besideAnotherClient,
  eventually,
  keyOf,
  processesIn,
  readRun,
  runBriefly,
  startRun,
} from "../helpers/runs.js";
import {
  llamaServer,
  loopbackUrl,
  ollamaServer,
  prepareOllamaModels,
  startLlamaServer,
  startOllama,
  TINY_QUANTIZATIONS,
} from "./support/servers.js";

let folder;
let model;
beforeAll(async () => {
  folder = mkdtempSync(join(tmpdir(), "streambench-real-"));
  model = await prepareOllamaModels(folder);
});
afterAll(() => rmSync(folder, { recursive: true, force: true }));

const GENERATED = { prompt: null, prompt_length: 128, warmup: 1, probe: true };

async function running(start, options) {
  const server = await start(options);
  onTestFinished(() => server.stop());
  return server;
}

async function managedArms(parallel) {
  const [ollamaPort, llamaPort] = [await freePort(), await freePort()];
  return {
    ollama: { backend: "ollama", server: await ollamaServer({ folder, port: ollamaPort, parallel }) },
    llamacpp: {
      backend: "llamacpp",
      model: "tiny",
      url: loopbackUrl(llamaPort),
      server: await llamaServer({ model, port: llamaPort }),
    },
  };
}

test.each([1, 4])(
  "two quantizations on Ollama with %i slots, and llama.cpp, at concurrency 1 and 4",
  async (parallel) => {
    const cwd = tempFolder();
    const { ollama, llamacpp } = await managedArms(parallel);
    const arms = [
      { ...ollama, quantization: TINY_QUANTIZATIONS, model: "tiny:{quantization}", max_tokens: 800 },
      { ...llamacpp, max_tokens: 64 },
    ];
    const { exitCode, stderr } = await startRun(cwd, { ...GENERATED, concurrency: [1, 4], repeats: 2, arms });
    expect(exitCode, stderr).toBe(0);

    const { streams, run, out } = readRun(join(cwd, "run"));
    expect(streams).toHaveLength(3 * 5 * 2);
    for (const line of streams) {
      expect(line).toMatchObject({
        ok: true,
        simulated: false,
        token_source: "usage",
        completion_tokens: line.max_tokens,
        finish_reason: "length",
      });
      expect(line.prompt_tokens).toBe(128);
    }
    const { cells } = await summarize(out);
    const overlaps = cells.filter((cell) => cell.concurrency === 4).map((cell) => cell.peak_overlap);
    expect(overlaps.sort()).toEqual([parallel, parallel, 4]);
    expect(run.events.filter(({ kind }) => kind === "server_started")).toHaveLength(2);
    expect(run.arms[0].server).toMatchObject({
      quantization: "Q8_0",
      model_digest: expect.stringMatching(/^[\da-f]{64}$/),
    });
    expect(processesIn(cwd)).toEqual([]);
  },
);

test.each(["wire", "sdk"])(
  "with client: %s, counts and text equal Ollama's own for the same prompt",
  async (client) => {
    const { url } = await running(startOllama, { folder });
    const prompt = "The river ran under the old bridge.";
    const config = {
      backend: "ollama",
      url,
      model: "tiny:q8_0",
      client,
      prompt,
      prefix_cache: "reuse",
      max_tokens: 40,
      context_length: 512,
    };
    const { streams } = await runBriefly({ ...config, stream: [true, false] });
    const body = {
      model: "tiny:q8_0",
      messages: [{ role: "user", content: prompt }],
      stream: false,
      options: { num_predict: 40, temperature: 0, num_ctx: 512 },
    };
    const own = await (await fetch(`${url}/api/chat`, { method: "POST", body: JSON.stringify(body) })).json();
    const expected = {
      prompt_tokens: own.prompt_eval_count,
      completion_tokens: own.eval_count,
      text_chars: own.message.content.length,
      quantization: "Q8_0",
    };
    expect(streams).toMatchObject([expected, expected]);
  },
);

test("the lines' counts add up to llama-server's own counters", async () => {
  const { url } = await running(startLlamaServer, { model });
  const config = {
    backend: "llamacpp",
    url,
    client: ["wire", "sdk"],
    endpoint: ["chat", "completions"],
    connection: "reuse",
  };
  const { streams } = await runBriefly({ ...config, concurrency: 2, repeats: 2, max_tokens: 20 });
  const metrics = await (await fetch(`${url}/metrics`)).text();
  const counter = (name) => Number(new RegExp(`^llamacpp:${name} (\\d+)`, "m").exec(metrics)[1]);
  const total = (countOf) => streams.reduce((sum, line) => sum + countOf(line), 0);
  expect(streams.filter((line) => line.ok && line.model === "tiny")).toHaveLength(16);
  expect(total((line) => line.completion_tokens)).toBe(counter("tokens_predicted_total"));
  expect(total((line) => line.prompt_tokens - line.cached_tokens)).toBe(counter("prompt_tokens_total"));
});

test("Ollama truncates nothing silently, and names its models", async () => {
  const { url } = await running(startOllama, { folder });
  const arm = { backend: "ollama", url, model: "tiny:q8_0" };
  const { streams } = await runBriefly({
    ...arm,
    context_length: 256,
    prompt: "long words here ".repeat(300),
  });
  expect(streams).toMatchObject([
    { ok: false, error_kind: "http", error: expect.stringContaining("context length") },
  ]);
  await expect(runBriefly({ ...arm, model: "tiny" })).rejects.toThrow(/no model "tiny". It has: .*tiny:q8_0/);
});

test("one file runs both servers in turn, with cold cells, and survives each being killed", async () => {
  const cwd = tempFolder();
  const { ollama, llamacpp } = await managedArms(2);
  const arms = [
    { ...ollama, model: "tiny:q8_0", max_tokens: 1200 },
    { ...llamacpp, max_tokens: 150 },
  ];
  const config = {
    ...GENERATED,
    arms,
    concurrency: 2,
    repeats: 3,
    warm_state: ["warm", "cold"],
    order: "listed",
    telemetry_hz: 10,
  };
  const runner = startRun(cwd, config);
  const state = () => readRun(join(cwd, "run"));

  for (const [arm, program] of [
    ["ollama", "ollama"],
    ["llamacpp", "llama-server"],
  ]) {
    await eventually(
      () => expect(state().rounds.some((round) => round.arm.startsWith(arm))).toBe(true),
      120_000,
    );
    const isServer = (pid) => readFileSync(`/proc/${pid}/comm`, "utf8").trim() === program;
    const children = readFileSync(`/proc/${runner.pid}/task/${runner.pid}/children`, "utf8")
      .trim()
      .split(" ")
      .map(Number);
    for (const pid of groupMembers(children.find(isServer))) process.kill(pid, "SIGKILL");
  }
  const { exitCode, stderr } = await runner;
  expect(exitCode, stderr).toBe(0);

  const { streams, rounds, telemetry, out } = state();
  expect(new Set(streams.filter((line) => line.ok).map(keyOf)).size).toBe(2 * 2 * 3 * 2);
  const loads = (warm_state) =>
    streams
      .filter((line) => line.backend === "ollama" && line.warm_state === warm_state)
      .map((line) => line.server_load_ms);
  expect(Math.min(...loads("cold"))).toBeGreaterThan(Math.min(...loads("warm")));
  const coldStarts = rounds.filter(({ arm, cell }) => arm.startsWith("llamacpp") && cell.includes("cold"));
  expect(new Set(coldStarts.map((round) => round.server_start_id)).size).toBe(3);
  expect(telemetry.some((line) => line.kind === "process" && line.cpu_s > 0)).toBe(true);
  expect((await summarize(out)).findings.map(({ code }) => code)).toContain("server_crashed");
  expect((await streambench(["verify", out])).exitCode).toBe(0);
  expect(processesIn(cwd)).toEqual([]);
});

test.each(["ollama", "llamacpp"])(
  "a chat's prompts grow and hit %s's cache, and a depth sweep draws its curve",
  async (backend) => {
    const server = {
      ...(await managedArms(1))[backend],
      ...(backend === "ollama" && { model: "tiny:q8_0" }),
    };
    const common = { ...GENERATED, ...server, prompt_length: 200, max_tokens: 8, repeats: 2, probe: false };
    const chat = await runBriefly({ ...common, turns: 4, history: "recorded" });
    const [{ by_turn, delivery, findings }] = (await summarize(chat.out)).cells;
    expect(by_turn.map(({ prompt_tokens }) => Math.round(prompt_tokens.p50 / 208))).toEqual([1, 2, 3, 4]);
    expect(delivery.prompt_tokens.delivered / delivery.prompt_tokens.asked).toBeCloseTo(1, 1);
    expect(findings.map(({ code }) => code)).not.toContain("prefix_cache");
    // Ollama gives no count, and its times on a shared machine are no matter for a test.
    if (backend === "llamacpp") expect(by_turn[3].cache_hit_share).toBeGreaterThan(0.7);
    else expect(by_turn[3].cache_hit_share_by_timing).toEqual(expect.any(Number));

    const depth = await runBriefly({ ...common, context_depth: [0, 1024] });
    const deep = depth.streams.filter(({ context_depth }) => context_depth > 0);
    expect(deep.map(({ error }) => error)).toEqual([null, null]);
    for (const line of deep) expect(line.prompt_tokens / 1224).toBeCloseTo(1, 1);
    if (backend === "llamacpp") for (const line of deep) expect(line.cached_tokens).toBeGreaterThan(950);
    expect((await report(depth.out)).figures.map(({ id }) => id)).toContain("ttft_ms-by-context_depth");
  },
);

// It takes some forty rounds, with both cores to itself.
test.runIf(process.env.STREAMBENCH_TEST_SEARCH)(
  "a rate search on llama-server ends with a rate that it serves, below one that it does not (STREAMBENCH_TEST_SEARCH=1)",
  async () => {
    const { llamacpp } = await managedArms(1);
    const config = { ...GENERATED, ...llamacpp, max_tokens: 64, probe: false, duration_s: 1, max_repeats: 4 };
    const search = { over: "rate", from: 2, to: 400 };
    const { out, result } = await runBriefly({ ...config, search, slo: { ttft_ms: 500 }, load: "constant" });
    const [{ best, probes, decisions }] = (await summarize(out)).searches;
    expect([result.status, decisions.at(-1).stage]).toEqual(["complete", "done"]);
    expect(probes[0]).toMatchObject({ level: 2, meets_slo: true });
    expect(probes.at(-1).meets_slo).toBe(false);
    // A shared machine may leave an end unconfirmed.
    expect(best ?? 0).toBeLessThan(probes.at(-1).level);
  },
);

test("llama-server's page counts our tokens, and shows a second client", async () => {
  const { url } = await running(startLlamaServer, { model });
  const config = {
    backend: "llamacpp",
    url,
    concurrency: 2,
    max_tokens: 200,
    repeats: 2,
    warmup: 1,
    telemetry_hz: 10,
  };
  const alone = await runBriefly(config);
  expect(alone.rounds.map(({ page_tokens }) => page_tokens)).toEqual([400, 400]);
  expect(await findingCodes(alone.out)).not.toContain("foreign_traffic");
  const { out } = await besideAnotherClient(url, () => runBriefly(config));
  expect(await findingCodes(out)).toContain("foreign_traffic");
});
