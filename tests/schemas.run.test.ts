import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { Ajv } from "ajv";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { agentFields } from "../lib/schema/feature-fields.js";
import { sourceFields } from "../lib/schema/imported-line.js";
import { schemaFiles } from "../scripts/schemas.js";
import { needSharedData, ROOT, readLines, SHARED_DATA, tempFolder } from "./helpers/cli.js";
import { bare, streamLine } from "./helpers/results.js";
import { runBriefly, simulator } from "./helpers/runs.js";

const read = (...parts) => readFileSync(join(...parts), "utf8");
const schemaOf = (name) => JSON.parse(read(ROOT, "schemas", `${name}.schema.json`));

// Compiling the schema of an arms file takes longer than all its uses.
const validators = {};

function problems(name, values) {
  validators[name] ??= new Ajv({ allowUnionTypes: true, code: { optimize: false } }).compile(schemaOf(name));
  const validate = validators[name];
  return values.flatMap((value) => (validate(value) ? [] : validate.errors));
}

test("schemas/ is current; if not, run npm run schemas", () => {
  const files = readdirSync(join(ROOT, "schemas")).map((name) => [name, read(ROOT, "schemas", name)]);
  expect(Object.fromEntries(files)).toEqual(schemaFiles());
});

test("a run's files are valid, failures too, and each of their fields is in the schema", async () => {
  const folder = tempFolder();
  // The sampler gives way to all other work, so on a busy machine a round can end before its first sample.
  const awaitSample = [
    "sh",
    "-c",
    'until grep -qs GPU- "$0"; do sleep 0.1; done',
    join(folder, "run/telemetry.jsonl"),
  ];
  const [sound, cutting] = [await simulator(), await simulator({ fault: "cut_off", fault_rate: 0.3 })];
  const config = {
    ...{
      concurrency: 2,
      max_tokens: 8,
      prompt: null,
      prompt_length: 64,
      warmup: 1,
      probe: true,
      order: "listed",
    },
    arms: [
      {
        arm: "whole",
        backend: "sim",
        vars: { batch: 8 },
        power_cap_w: 262.5,
        telemetry_hz: 10,
        hooks: { after_round: awaitSample },
      },
      { arm: "cut", backend: "vllm", url: cutting.url, concurrency: 8 },
      { arm: "spoken", backend: "speech", url: sound.url, text_length: "short", reply_cache: "reuse" },
    ],
  };
  const { streams, warmup, rounds, telemetry, run } = await runBriefly(config, { folder });
  const files = { stream: [...streams, ...warmup], round: rounds, telemetry, run: [run] };
  expect(new Set(files.stream.map(({ ok }) => ok))).toEqual(new Set([true, false]));
  for (const [name, values] of Object.entries(files)) {
    expect(problems(name, values)).toEqual([]);
    const fields = Object.keys(values[0]).filter((field) => !/^(var|header)_/.test(field));
    const ours = Object.keys(schemaOf(name).properties).filter(
      (field) =>
        !(
          ["workers", "clock_bound_ms"].includes(field) ||
          field in sourceFields ||
          field in agentFields ||
          field === "sessions_skipped"
        ),
    );
    expect(fields.sort()).toEqual(ours.sort());
  }
  expect(problems("arms", [config])).toEqual([]);
});

test("a stream line needs its first twenty fields, and no more", () => {
  const [line] = bare([streamLine()]);
  expect(problems("stream", [line])).toEqual([]);
  expect(problems("stream", [{ ...line, total_s: undefined }])).not.toEqual([]);
  expect(problems("stream", [{ ...line, chunks: 1.5 }])).not.toEqual([]);
});

test("the real Ollama result is valid", (context) => {
  needSharedData(context);
  expect(problems("stream", readLines(join(SHARED_DATA, "ollama-q4-mistral-450W.jsonl")))).toEqual([]);
});

const examples = readdirSync(join(ROOT, "arms")).filter((name) => name.endsWith(".yaml"));
test.each(examples)("arms/%s is valid", (name) => {
  expect(problems("arms", [parse(read(ROOT, "arms", name))])).toEqual([]);
});

test.each([
  [true, "{ $schema: ./arms.schema.json, backend: [ollama, vllm], power_cap_w: [250, 70%, 300W, null] }"],
  [true, "{ name: n, arms: [{ backend: vllm, server: null, arms: [{ model: m, gpu: [0, 1] }] }] }"],
  [true, "{ server: ollama serve, gpu: 0, quantization: 4, sim: { gpu: { count: 2 } } }"],
  [false, "{ concurency: 4 }"],
  [false, "{ backend: olama }"],
  [false, "{ concurrency: [1, 1] }"],
  [false, "{ repeats: [1, 2] }"],
  [false, "{ arms: [] }"],
  [false, "{ arms: [{ name: n }] }"],
  [false, "{ arms: [{ arms: [{ max_tokens: 0 }] }] }"],
  [false, "{ server: { comand: x } }"],
])("it is %s that this arms file is valid: %s", (valid, text) => {
  expect(problems("arms", [parse(text)]).length === 0).toBe(valid);
});
