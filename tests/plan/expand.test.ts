import { expect, test, vi } from "vitest";
import { selectCells } from "../../lib/plan/plan.js";
import { armsOf, planOf, settingsOf } from "../helpers/plans.js";

const NESTED = `
concurrency: [1, 4, 16]
power_cap_w: [250, 350, 450]
arms:
  - arm: "ollama-{quantization}-mistral-{power_cap_w}W"
    backend: ollama
    quantization: [q4_K_M, q8_0]
    model: "mistral:7b-instruct-{quantization}"
    server: { command: ollama serve, env: { OLLAMA_NUM_PARALLEL: 16 } }
  - backend: vllm
    server: { command: "vllm serve {model} --port 8000" }
    arms:
      - { quantization: awq, model: ./models/mistral-7b-awq }
      - { quantization: fp8, model: org/Mistral-FP8, power_cap_w: null }
`;

test("sweeps multiply, levels inherit, and null clears", () => {
  expect(planOf(NESTED).cells).toHaveLength((6 + 3 + 1) * 3);
  expect(armsOf(NESTED)).toEqual(
    expect.arrayContaining([
      "ollama-q8_0-mistral-350W",
      "vllm-awq-mistral-7b-awq-250W",
      "vllm-fp8-org/Mistral-FP8",
    ]),
  );
  expect(settingsOf(NESTED)[0]).toMatchObject({
    model: "mistral:7b-instruct-q4_K_M",
    server: { command: ["ollama", "serve"], env: { OLLAMA_NUM_PARALLEL: "16" } },
  });
});

test("defaults fill what is not given, and name the cell", () => {
  const [{ key, settings }] = planOf("backend: llamacpp").cells;
  expect(key).toBe(
    "concurrency=1,prompt_length=1024,max_tokens=256,load=wave,warm_state=warm,stream=true,prefix_cache=defeat",
  );
  expect(settings).toMatchObject({
    arm: "llamacpp",
    url: "http://127.0.0.1:8080",
    repeats: 5,
    warmup: 1,
    temperature: 0,
  });
});

test("a flag wins at every depth", () => {
  expect(new Set(settingsOf(NESTED, { power_cap_w: ["300"] }).map((arm) => arm.power_cap_w))).toEqual(
    new Set([300]),
  );
});

test("adding an arm renames no other", () => {
  const before = armsOf({ backend: "sim", power_cap_w: 250, vars: { n: 1 } });
  expect(
    armsOf({ backend: "sim", power_cap_w: [250, 300], thinking: [null, true], vars: { n: [1, 2] } }),
  ).toEqual(expect.arrayContaining(before));
});

test("a setting that does not apply makes no second cell", () => {
  const { cells } = planOf({
    backend: "sim",
    load: ["closed", "poisson"],
    concurrency: [1, 2],
    rate: [5, 6, 7],
    duration_s: 1,
  });
  expect(cells.map(({ settings }) => settings.concurrency ?? `${settings.rate}/s`).sort()).toEqual([
    1,
    2,
    "5/s",
    "6/s",
    "7/s",
  ]);
});

test("the ways in which people write a setting mean the same", () => {
  const loose =
    '\ufeffBackend: Ollama\r\nmodel: m\r\nmax-tokens: "16"\r\npower_cap_w: 450W\r\nurl: box:1\r\nnvidiaSmi: x\r\nstream: "no"\r\n';
  const strict = {
    backend: "ollama",
    model: "m",
    max_tokens: 16,
    power_cap_w: 450,
    url: "http://box:1/v1/",
    nvidia_smi: ["x"],
    stream: false,
  };
  expect(settingsOf(loose)).toEqual(settingsOf(strict));
});

test.each([
  "backend: sim\rmodel: m\r",
  "backend:\u00a0sim\narms:\n\u00a0\u00a0- model: m",
  "```yaml\nbackend: sim\nmodel: m\n```\n",
  '// exported\n{"backend": "sim", "model": "m",}',
])("the copied file %j reads as the clean one", (text) => {
  expect(settingsOf(text)).toEqual(settingsOf({ backend: "sim", model: "m" }));
});

test("a model named like a number stays as written", () => {
  expect(settingsOf("backend: vllm\nmodel: 1.10")[0].model).toBe("1.10");
});

test("Ollama's address comes from OLLAMA_HOST, the server's own before ours", () => {
  vi.stubEnv("OLLAMA_HOST", "0.0.0.0");
  const arm = { backend: "ollama", model: "m" };
  expect(settingsOf(arm)[0].url).toBe("http://127.0.0.1:11434");
  expect(settingsOf({ ...arm, server: { command: "x", env: { OLLAMA_HOST: ":9" } } })[0].url).toBe(
    "http://127.0.0.1:9",
  );
  vi.unstubAllEnvs();
});

test("templates keep a whole value's type, and leave other braces and prompts alone", () => {
  const [settings] = settingsOf({
    backend: "vllm",
    model: "a b; c",
    prompt: "{model}",
    vars: { k: 5 },
    extra_body: { top_k: "{k}", text: '{"a": {k}} ${HOME} {{k}}' },
    hooks: { before_arm: "echo {model} x{k}" },
  });
  expect(settings.extra_body).toEqual({ top_k: 5, text: '{"a": 5} ${HOME} {k}' });
  expect(settings.hooks.before_arm).toEqual(["echo", "a b; c", "x5"]);
  expect(settings.prompt).toBe("{model}");
});

test("--only matches names, slashes and all; shards deal out whole servers", () => {
  const { cells } = planOf(NESTED);
  const names = (only, shard = null) =>
    new Set(selectCells(cells, only, shard).map(({ settings }) => settings.arm));
  expect(names(["*FP8"])).toEqual(new Set(["vllm-fp8-org/Mistral-FP8"]));
  expect(() => names(["nothing*"])).toThrow(/matches no arm.*ollama-q4_K_M/);
  expect([0, 1, 2, 3].map((index) => names([], { index, count: 4 }).size)).toEqual([6, 3, 1, 0]);
});

test("a setting that applies to no cell is noticed", () => {
  expect(
    planOf({ backend: "sim", prompt: "Hi", prompt_length: [128, 512], name: "n", order: "listed" }).unused,
  ).toEqual(["prompt_length"]);
});
