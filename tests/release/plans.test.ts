import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Ajv } from "ajv";
import { expect, test, vi } from "vitest";
import { readLines } from "../helpers/cli.js";
import { DONE, delta, finish, mockServer, usage } from "../helpers/mock-server.js";
import {
  cliEach,
  expectAsReleased,
  FIXTURES,
  library,
  readJson,
  required,
  sha256,
  sorted,
  succeeds,
  workFolder,
} from "./release.js";

const { run } = library();
const URL_MARK = "http://url.invalid";
const HOOKS = ["run", "arm", "round"].flatMap((scope) => [`before_${scope}`, `after_${scope}`]);

// Each starts with an arm on the test's own server, so that none of their commands has to start one.
// Arms of one server stand together, which keeps `run.json` in the order that the hash has.
const PLANS = {
  defaults: {
    plan_seed: 1,
    arms: [
      { backend: ["vllm", "llamacpp", "sglang", "openai", "speech"], url: URL_MARK },
      { backend: "ollama", url: URL_MARK, model: "mistral" },
      { backend: "sim" },
    ],
  },
  sweeps: {
    name: "every sweep",
    plan_seed: 20240229,
    repeats: 2,
    slo: { ttft_ms: 500, decode_tok_s: 20 },
    arms: [
      {
        url: URL_MARK,
        arms: [
          { backend: "vllm", model: "./models/m-awq", quantization: "awq", endpoint: "completions", seed: 3 },
          { backend: "vllm", model: "org/m", client: "sdk", connection: "reuse", temperature: 0.7 },
          {
            backend: "ollama",
            model: "m:7b-{quantization}",
            quantization: "q4_K_M",
            thinking: [true, false],
            prompt_length: [128, 8000],
          },
          { backend: "ollama", model: "m", context_length: 2048, warm_state: ["cold", "warm"] },
          { backend: "openai", load: ["poisson", "constant"], rate: [0.5, 4], duration_s: 30 },
          { backend: "sglang", load: "closed", concurrency: 8, duration_s: 1.5, ignore_eos: false },
          { backend: "llamacpp", prefix_cache: ["shared", "reuse"], shared_prefix_length: 512 },
        ],
      },
      {
        backend: "sim",
        sim: { slots: 4, gpu: { count: 2 } },
        gpu: [0, 1],
        power_cap_w: [262.5, "70%", null],
        concurrency: [1, 16],
        max_tokens: [32, 64],
        repeats: 3,
        settle_s: 1,
        cooldown_c: 60,
        telemetry_hz: 2,
      },
      { backend: "sim", clock_mhz: [1200, 1500], stream: [true, false] },
    ],
  },
  listed: {
    order: "listed",
    plan_seed: 3,
    url: URL_MARK,
    repeats: 2,
    warmup: 2,
    probe: false,
    timeout_s: 60,
    idle_timeout_s: 30,
    record_headers: ["X-Request-Id", "x-queue"],
    arms: [
      {
        backend: "openai",
        api_key_env: "RELEASE_KEY",
        headers: { "X-Team": "bench", "x-api-key": "a-header-secret" },
        extra_body: { top_p: 0.9, user: "{arm}", limit: "{max_tokens}", api_key: "a-body-secret" },
        max_tokens: [16, 32],
        prompts_file: "prompts.txt",
        system_prompt: "Be brief.",
      },
      {
        backend: "speech",
        model: "kokoro",
        voice: "af_heart",
        response_format: "pcm",
        stream_format: ["audio", "sse"],
        sample_rate: 24000,
        channels: 2,
        text_length: ["short", "long"],
        save_audio: true,
      },
      {
        arm: "{backend}-tp{tp}-{power_cap_w}",
        backend: "vllm",
        model: "m",
        vars: { tp: [1, 2] },
        prompt: "Tell a {story}.",
        nvidia_smi: "false --no-card",
        server: {
          command: "false serve {model} --tp {tp} --api-key an-argument-secret",
          env: { OFFLINE: 1, HF_TOKEN: "an-env-secret" },
          stop: ["true", "{arm}"],
          ready_timeout_s: 5,
          max_restarts: 1,
        },
        hooks: { ...Object.fromEntries(HOOKS.map((name) => [name, `true ${name} {tp}`])), timeout_s: 20 },
      },
      { backend: "llamacpp", vars: { threads: 4, flash: [true, null] }, server: "false -t {threads}" },
      { backend: "speech", url: null, sim: {} },
    ],
  },
};

const namesIn = (level) => [...Object.keys(level), ...(level.arms ?? []).flatMap(namesIn)];

test("the plans use every released setting, and the schema still accepts them", () => {
  const released = Object.keys(readJson(FIXTURES, "schemas/arms.schema.json").properties);
  expect(new Set(["$schema", ...Object.values(PLANS).flatMap(namesIn)])).toEqual(new Set(released));
  const isValid = new Ajv({ strict: false }).compile(required("streambench/schemas/arms.schema.json"));
  for (const plan of Object.values(PLANS)) expect(isValid(plan), JSON.stringify(isValid.errors)).toBe(true);
});

async function writePlan(name, cwd = workFolder()) {
  const { url } = await mockServer();
  const path = join(cwd, `${name}.json`);
  writeFileSync(path, JSON.stringify(PLANS[name]).replaceAll(URL_MARK, url));
  return { cwd, url, path };
}

/** The plan as `run.json` holds it at a run's first step, where the run is stopped. */
async function recordOf(path, out) {
  const stopper = new AbortController();
  let record;
  const onProgress = () => {
    record ??= readJson(out, "run.json");
    stopper.abort();
  };
  expect(await run(path, { out, onProgress, signal: stopper.signal })).toMatchObject({
    status: "interrupted",
  });
  return record;
}

const printOf = (text) => sha256(JSON.stringify(text)).slice(0, 16);
const hashOf = (arms) =>
  sha256(JSON.stringify(arms.map(({ arm, fingerprints, cells }) => [arm, sorted(fingerprints), cells])));

test.each(Object.keys(PLANS))("%s keeps its arms, cells, settings and fingerprints", async (name) => {
  const { cwd, url, path } = await writePlan(name);
  vi.stubEnv("RELEASE_KEY", "a-bearer-secret");
  const record = await recordOf(path, join(cwd, "run"));
  // The port changes from test to test, so the hash is checked against its parts, and those are pinned.
  expect(record.config_sha256).toBe(hashOf(record.arms));
  const arms = JSON.parse(
    JSON.stringify(record.arms)
      .replaceAll(url, URL_MARK)
      .replaceAll(printOf(url), printOf(URL_MARK))
      .replaceAll(cwd, "@FOLDER@"),
  );
  expectAsReleased(`plans/${name}`, {
    name: record.name,
    plan_seed: record.plan_seed,
    order: record.order,
    slo: record.slo,
    planned: record.planned,
    arms: arms.map(({ arm, cells, settings, fingerprints }) => ({
      arm,
      cells,
      settings: sorted(settings),
      fingerprints: sorted(fingerprints),
    })),
    // Unlike the keys above, this allows no addition: a setting that a plan does not use must not change it.
    config_sha256: hashOf(arms),
  });
});

test("rounds keep their order, also under --shard, --only and other flags", async () => {
  const cwd = workFolder();
  const commands = {};
  for (const name of Object.keys(PLANS)) commands[name] = [(await writePlan(name, cwd)).path];
  const flags = "--shard 1/2 --out run --only sim-*W --concurrency 2,4 --max-tokens 9 --power-cap-w 200W,300";
  commands.shard = [...commands.sweeps, ...flags.split(" ")];
  const results = await cliEach(
    cwd,
    Object.values(commands).map((args) => ["run", ...args, "--dry-run"]),
  );
  const orders = {};
  for (const [at, name] of Object.keys(commands).entries()) {
    const rounds = (await succeeds(results[at])).matchAll(/^round +\d+: (.*)$/gm);
    orders[name] = [...rounds].map(([, round]) => round.replace(/ +/g, " "));
    expect(orders[name]).not.toEqual([]);
  }
  expectAsReleased("plans/order", orders);
});

const textsOf = (body) => body.messages?.map(({ content }) => content) ?? [body.prompt ?? body.input];

/** Counts a token for every four characters, so that prompt sizing has one right answer. */
function countingReply(reply, { path, body }) {
  const prompt_tokens = Math.ceil(textsOf(body).join("").length / 4);
  if (path.startsWith("/api/")) {
    const end = { done: true, done_reason: "stop", prompt_eval_count: prompt_tokens, eval_count: 1 };
    return reply.end(`${JSON.stringify({ message: { content: "a" }, response: "a", ...end })}\n`);
  }
  if (path.endsWith("/speech"))
    return reply.writeHead(200, { "content-type": "audio/pcm;rate=24000" }).end(Buffer.alloc(480));
  const token = body.messages ? delta({ content: "a" }) : 'data: {"choices":[{"index":0,"text":"a"}]}\n\n';
  reply.end(token + finish() + usage(1, { prompt_tokens }) + DONE);
}

/** Neither the leading digits nor the order of generated sentences follows the seed, so both are taken out. */
const steady = (text) => sha256([...text.replace(/\d{12} /, "#")].sort().join("")).slice(0, 16);

test("each backend is sent the same requests, with the same prompts", async () => {
  const cwd = workFolder();
  const chat = [
    { role: "system", content: "Be kind." },
    { role: "user", content: "Why?" },
  ];
  const shareGpt = [{ conversations: [{ from: "human", value: "When?" }] }];
  writeFileSync(join(cwd, "own.jsonl"), `{"prompt":"How?"}\n${JSON.stringify({ messages: chat })}\n`);
  writeFileSync(join(cwd, "sharegpt.json"), JSON.stringify(shareGpt));
  const arms = {
    generated: { backend: "vllm", prompt_length: [64, 1024], probe: true, seed: 3 },
    defeat: { backend: "vllm", prompt_length: 256, prefix_cache: "defeat" },
    shared: { backend: "vllm", prompt_length: 256, prefix_cache: "shared", shared_prefix_length: 128 },
    text: { backend: "openai", prompts_file: "prompts.txt", concurrency: 2, repeats: 3, warmup: 1 },
    jsonl: { backend: "sglang", prompts_file: "own.jsonl", system_prompt: "Be brief.", repeats: 3 },
    sharegpt: { backend: "llamacpp", prompts_file: "sharegpt.json", thinking: false },
    completions: { backend: "vllm", prompt: "Once", endpoint: "completions", extra_body: { top_p: 0.9 } },
    ollama: { backend: "ollama", prompt: "Hello", thinking: true, temperature: 0.5, seed: 3 },
    speech: {
      backend: "speech",
      voice: "v",
      response_format: "pcm",
      text_length: ["short", "medium", "long"],
    },
  };
  const routes = { "/api/tags": { models: [{ name: "m:latest", model: "m:latest" }] } };
  const servers = {};
  for (const arm of Object.keys(arms)) servers[arm] = await mockServer(countingReply, { routes });
  const plan = {
    model: "m",
    order: "listed",
    prefix_cache: "reuse",
    repeats: 1,
    warmup: 0,
    probe: false,
    telemetry_hz: 0,
    arms: Object.entries(arms).map(([arm, settings]) => ({ arm, url: servers[arm].url, ...settings })),
  };
  writeFileSync(join(cwd, "requests.json"), JSON.stringify(plan));
  const out = join(cwd, "run");
  expect(await run(join(cwd, "requests.json"), { out })).toMatchObject({ status: "complete", failed: 0 });

  const lines = ["warmup", "streams"]
    .flatMap((file) => readLines(join(out, `${file}.jsonl`)))
    .sort((a, b) => a.repeat - b.repeat || a.stream_index - b.stream_index);
  const sentBy = (arm) =>
    lines
      .filter((line) => line.arm === arm)
      .map(({ purpose, cell, repeat, stream_index, prompt_sha256 }) => {
        const { path, body } = servers[arm].requests.findLast(
          (request) => sha256(textsOf(request.body).join("\n")) === prompt_sha256,
        );
        const { messages, prompt: _prompt, input: _input, ...rest } = body;
        const prompt = arms[arm].prefix_cache ? textsOf(body).map(steady) : prompt_sha256;
        const roles = messages?.map(({ role }) => role).join();
        // As text, since a field that is added to a request changes what is measured.
        const fields = JSON.stringify(rest, (_key, value) =>
          value?.constructor === Object ? sorted(value) : value,
        );
        return [`${arm} ${purpose} ${cell} ${repeat}.${stream_index}`, { path, prompt, roles, fields }];
      });
  expectAsReleased("plans/requests", sorted(Object.fromEntries(Object.keys(arms).flatMap(sentBy))));
});

test("a seed gives the same Poisson arrivals", async () => {
  const out = join(workFolder(), "run");
  const { url } = await mockServer();
  const load = { load: "poisson", rate: 50, duration_s: 0.1, plan_seed: 11, repeats: 2 };
  await run(
    { backend: "openai", url, prompt: "Hi", warmup: 0, probe: false, telemetry_hz: 0, ...load },
    { out },
  );
  const lines = readLines(join(out, "streams.jsonl"));
  const dueMs = (repeat) => {
    const due = lines.filter((line) => line.repeat === repeat).map((line) => line.t_scheduled);
    return due.sort((a, b) => a - b).map((time) => (1000 * (time - due[0])).toFixed(1));
  };
  expectAsReleased("plans/arrivals", [dueMs(0), dueMs(1)]);
});
