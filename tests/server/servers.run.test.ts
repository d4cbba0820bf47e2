import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { describe, expect, onTestFinished, test } from "vitest";
import { discover } from "../../lib/api/discover.js";
import { dryRun, summarize } from "../../lib/index.js";
import { addressOf } from "../../lib/send/address.js";
import { isHealthy } from "../../lib/server/health.js";
import { BACKENDS } from "../../lib/server/kinds/index.js";
import { createSimulatedGpu } from "../../lib/simulator/gpu-state.js";
import { Control } from "../../lib/wire/control.js";
import { tempFolder } from "../helpers/cli.js";
import { DONE, delta, finish, usage, WHOLE_STREAM } from "../helpers/mock-server.js";
import { findingCodes, roundLines, runFile, waves, writeRun } from "../helpers/results.js";
import { runBriefly } from "../helpers/runs.js";

/** `routes` maps a path to its JSON or text, or to a function of the request that gives that or `[status, that]`. */
async function serverWith(routes, port = 0) {
  const calls = [];
  const server = createServer(async (incoming, reply) => {
    const { pathname: path, searchParams: query } = new URL(incoming.url, "http://host");
    const call = { path, query, body: incoming.method === "POST" ? await json(incoming) : null };
    calls.push(call);
    const route = routes[path] ?? [404, "no such page"];
    const answer = typeof route === "function" ? route(call) : route;
    const [status, content, headers] = Array.isArray(answer) ? answer : [200, answer];
    reply
      .writeHead(status, headers)
      .end(typeof content === "string" || Buffer.isBuffer(content) ? content : JSON.stringify(content));
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const bodiesAt = (path) => calls.filter((call) => call.path === path).map(({ body }) => body);
  return { url: `http://127.0.0.1:${server.address().port}`, calls, bodiesAt };
}

const CHAT = "/v1/chat/completions";
const wordsIn = ({ messages }) => messages.flatMap(({ content }) => content.split(/\s+/)).length;

describe("SGLang", () => {
  const data = [
    { id: "base", owned_by: "sglang", max_model_len: 64 },
    { id: "sql", owned_by: "sglang", parent: "base", max_model_len: null },
  ];
  const routes = {
    "/v1/models": { data },
    [CHAT]: WHOLE_STREAM,
    "/api/tags": { models: [{ name: "base", details: { format: "sglang" } }] },
  };

  test.each(["sglang", "openai"])(
    "under backend: %s a LoRA is base:adapter, and its listed name is refused",
    async (backend) => {
      const { url, bodiesAt } = await serverWith(routes);
      const { run } = await runBriefly({ backend, url, model: "base:sql" });
      expect([bodiesAt(CHAT)[0].model, run.arms[0].server.context_length]).toEqual(["base:sql", 64]);
      await expect(runBriefly({ backend, url, model: "sql" })).rejects.toThrow(
        /base weights.*model: base:sql/,
      );
    },
  );

  test.each([
    [{ "/ready": [503, ""], "/health": "" }, false],
    [{ "/ready": "", "/health": [503, ""] }, true],
    [{ "/health": [503, ""] }, false],
    [{ "/health": "" }, true],
  ])("with %j it is ready: %s", async (health, isReady) => {
    const { url } = await serverWith({ ...routes, ...health });
    const control = Control.for(
      addressOf({ headers: {} }, url),
      { timeout_s: 9, idle_timeout_s: 9 },
      new AbortController().signal,
    );
    expect(await isHealthy({ control, backend: BACKENDS.sglang })).toBe(isReady);
  });

  test("it is not taken for Ollama", async () => {
    const [open, unlisted] = await Promise.all(
      [routes, { ...routes, "/v1/models": undefined }].map((own) => serverWith(own)),
    );
    expect((await discover([open.url, unlisted.url])).found).toEqual([
      { backend: "sglang", url: open.url, models: ["base", "base:sql"] },
    ]);
  });
});

test.each([
  ["/v3", "/v3"],
  ["/v1beta/openai/", "/v1beta/openai"],
  ["/openai/deployments/mine?api-version=2024-10-21", "/openai/deployments/mine"],
  ["/inference/chat/completions", "/inference"],
  ["/chat/completions", ""],
  ["/openai/v1", "/openai/v1"],
  ["/v2/team/v1/chat/completions", "/v2/team/v1"],
  ["/proxy", "/proxy/v1"],
  ["/gateway/v2", "/gateway/v2/v1"],
])("the url %s is served below %s", async (path, base) => {
  const { url, calls } = await serverWith({
    [`${base}/chat/completions`]: WHOLE_STREAM,
    [`${base}/models`]: { data: [{ id: "m" }] },
  });
  const { streams } = await runBriefly({
    arms: [{ client: "wire" }, { client: "sdk" }],
    backend: "openai",
    url: url + path,
  });
  expect(streams).toMatchObject([0, 1].map(() => ({ ok: true, model: "m" })));
  expect(calls.every(({ query }) => query.has("api-version") === path.includes("?"))).toBe(true);
});

test("control calls reach a port that fetch refuses, and follow the server's own redirects", async (context) => {
  const routes = {
    "/v1/models": [307, "", { location: "/v1/models/" }],
    "/v1/models/": { data: [{ id: "m" }] },
    [CHAT]: WHOLE_STREAM,
  };
  const server = await serverWith(routes, 10080).catch(() => context.skip("port 10080 is taken"));
  expect((await runBriefly({ backend: "vllm", url: server.url })).streams).toMatchObject([
    { ok: true, model: "m" },
  ]);
});

test("prompts are sized on a server that refuses fewer than 16 tokens", async () => {
  const answer = ({ body }) =>
    body.max_tokens < 16
      ? [400, { error: { message: "max_tokens must be at least 16" } }]
      : delta({ content: "a" }) + finish() + usage(1, { prompt_tokens: wordsIn(body) }) + DONE;
  const { url } = await serverWith({ [CHAT]: answer });
  const { streams } = await runBriefly({
    backend: "openai",
    url,
    prompt: null,
    prompt_length: 300,
    max_tokens: 20,
  });
  expect(Math.abs(streams[0].prompt_tokens - 300)).toBeLessThanOrEqual(3);
});

describe("Ollama", () => {
  const SYSTEM = "be kind ".repeat(270).trim();
  function ollamaWith({ show = {}, tag = {}, context_length, adds = 0 } = {}) {
    const chat = ({ body }) => {
      const builtIn = body.messages[0].role === "system" ? adds : 540;
      return `${JSON.stringify({ message: { content: "a" }, done: true, eval_count: 1, prompt_eval_count: builtIn + wordsIn(body) })}\n`;
    };
    const models = [{ name: "m:latest", size: 1, size_vram: 0, context_length, ...tag }];
    return serverWith({
      "/api/tags": { models },
      "/api/ps": { models },
      "/api/show": { details: {}, ...show },
      "/api/chat": chat,
    });
  }
  const ARM = { backend: "ollama", model: "m", max_tokens: 1 };
  const GENERATED = { ...ARM, prompt: null, prompt_length: 1024 };
  const codesOf = async ({ out }) => (await summarize(out)).findings.map(({ code }) => code);

  test("its built-in system prompt is sent by us, behind the marker", async () => {
    const { url, bodiesAt } = await ollamaWith({ show: { system: SYSTEM } });
    const run = await runBriefly({ ...GENERATED, url, probe: true });
    expect(bodiesAt("/api/chat").at(-1).messages[0]).toEqual({
      role: "system",
      content: expect.stringMatching(/^\(.{35}\)\nbe kind/),
    });
    expect(await codesOf(run)).not.toContain("prefix_cache");
  });

  test.each([GENERATED, { ...ARM, probe: true }])(
    "one that it does not show is replaced, and one that it always adds is found: %j",
    async (config) => {
      const codesWith = async (adds) =>
        codesOf(await runBriefly({ ...config, url: (await ollamaWith({ adds })).url }));
      expect(await codesWith(0)).not.toContain("prefix_cache");
      expect(await codesWith(540)).toContain("prefix_cache");
    },
  );

  test.each([{ power_cap_w: 300 }, { warm_state: "cold" }])("a cloud model has no %j", async (setting) => {
    for (const model of ["gpt-oss:120b-cloud", "glm-4.6:cloud"])
      await expect(dryRun({ ...ARM, model, ...setting })).rejects.toThrow("runs in the cloud");
    expect(await dryRun({ ...ARM, model: "word-cloud:latest", ...setting })).not.toEqual([]);
  });

  test("a cloud model under another name gets no cold round, no energy and no place in init", async () => {
    const { url } = await ollamaWith({ tag: { remote_host: "https://ollama.example" } });
    await expect(runBriefly({ ...ARM, url, warm_state: "cold" })).rejects.toThrow("runs in the cloud");
    const folder = tempFolder();
    await createSimulatedGpu(folder);
    const { rounds, run, telemetry } = await runBriefly({
      ...ARM,
      url,
      nvidia_smi: join(folder, "nvidia-smi"),
      telemetry_hz: 10,
    });
    expect([rounds[0].gpu_uuids, run.arms[0].server.machine, telemetry]).toEqual([null, null, []]);
    expect((await discover([url])).found).toMatchObject([{ backend: "ollama", models: [] }]);
  });

  test("the context that it really holds is the one that counts", async () => {
    const { url } = await ollamaWith({ context_length: 2048 });
    await expect(runBriefly({ ...ARM, url, warmup: 1, context_length: 8192 })).rejects.toThrow(
      "8192 is above the 2048",
    );
    await expect(runBriefly({ ...GENERATED, url, warmup: 1, max_tokens: 2000 })).rejects.toThrow(
      "do not fit the context of 2048",
    );
  });

  test.each([
    [false, []],
    [true, ["cpu_offload"]],
  ])("a model on the CPU of a machine with has_gpu: %s raises %j", async (has_gpu, codes) => {
    const machine = { host: "box", os: "", arch: "", cpu: null, cores: 2, memory_mib: 1, has_gpu };
    const unknown = ["url", "version", "model", "model_digest", "quantization", "context_length", "slots"];
    const server = { ...Object.fromEntries(unknown.map((name) => [name, null])), machine, gpus: [] };
    const run = runFile({ arms: [{ arm: "a", settings: {}, fingerprints: {}, cells: [], server }] });
    const streams = waves();
    expect(
      await findingCodes(
        writeRun({ streams, run, rounds: roundLines(streams, () => ({ model_gpu_share: 0 })) }),
      ),
    ).toEqual(codes);
  });
});

test("llama.cpp's router is asked about each model, and unloads one before it loads the next", async () => {
  const loaded = new Set();
  const together = [];
  const { url } = await serverWith({
    "/props": ({ query }) => {
      if (!query.has("model"))
        return { role: "router", build_info: "b1", default_generation_settings: { n_ctx: 0 } };
      together.push(loaded.add(query.get("model")).size);
      return { total_slots: 4, default_generation_settings: { n_ctx: 512 } };
    },
    "/v1/models": () => ({
      data: ["a/x", "b"].map((id) => ({ id, status: { value: loaded.has(id) ? "loaded" : "unloaded" } })),
    }),
    "/models/unload": ({ body }) => ({ success: loaded.delete(body.model) }),
    [CHAT]: WHOLE_STREAM,
  });
  const { run } = await runBriefly({ backend: "llamacpp", url, model: ["a/x", "b"] });
  expect(together).toEqual([1, 1]);
  expect(run.arms.map(({ server }) => server)).toMatchObject(
    [0, 1].map(() => ({ version: "b1", slots: 4, context_length: 512 })),
  );
});

test.each([
  ["vllm", true],
  ["openai", undefined],
])("a speech server that is owned by %s is sent stream: %s", async (owned_by, stream) => {
  const { url, bodiesAt } = await serverWith({
    "/v1/models": { data: [{ id: "m", owned_by }] },
    "/v1/audio/speech": Buffer.alloc(4800, 1),
  });
  await runBriefly({ backend: "speech", url, max_tokens: null, response_format: "pcm", sample_rate: 24_000 });
  const [body] = bodiesAt("/v1/audio/speech");
  expect([body.stream, body.stream_format]).toEqual([stream, "audio"]);
});

test.each([
  ["ollama", { think: "low" }],
  ["openai", { reasoning_effort: "low" }],
  ["llamacpp", { chat_template_kwargs: { enable_thinking: true, reasoning_effort: "low" } }],
  ["vllm", { reasoning_effort: "low" }],
])("a level of thinking reaches %s, and names its arm", async (backend, fields) => {
  const { url, calls } = await serverWith({
    [CHAT]: WHOLE_STREAM,
    "/api/chat": '{"response":"a","done":true}\n',
  });
  const { streams } = await runBriefly({
    backend,
    url,
    model: "m",
    thinking: [false, "high", "Low"],
    order: "listed",
  });
  expect(calls.findLast(({ body }) => body?.messages)).toMatchObject({ body: fields });
  expect(
    streams.map(({ arm, thinking, thinking_level }) => [arm.replace(/.*-m-/, ""), thinking, thinking_level]),
  ).toEqual([
    ["nothink", false, null],
    ["think-high", true, "high"],
    ["think-low", true, "low"],
  ]);
});
