import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Ajv } from "ajv";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { schemaFiles } from "../lib/api/schemas.js";
import { needSharedData, ROOT, readLines, SHARED_DATA, streambench, tempFolder } from "./helpers/cli.js";
import { bare, streamLine } from "./helpers/results.js";

const read = (...parts) => readFileSync(join(...parts), "utf8");
const schemaOf = (name) => JSON.parse(read(ROOT, "schemas", `${name}.schema.json`));

function problems(name, values) {
  const validate = new Ajv({ allowUnionTypes: true }).compile(schemaOf(name));
  return values.flatMap((value) => (validate(value) ? [] : validate.errors));
}

test("schemas/ is current; if not, run npm run schemas", () => {
  const files = readdirSync(join(ROOT, "schemas")).map((name) => [name, read(ROOT, "schemas", name)]);
  expect(Object.fromEntries(files)).toEqual(schemaFiles());
});

test("a run's files are valid, failures too, and each of their fields is in the schema", async () => {
  const cwd = tempFolder();
  const config = {
    ...{ backend: "sim", power_cap_w: 262.5, repeats: 1, concurrency: 2, max_tokens: 40, prompt_length: 64 },
    arms: [
      { arm: "whole", vars: { batch: 8 } },
      { arm: "cut", sim: { fault: "cut_off", fault_rate: 0.3 } },
      { arm: "spoken", backend: "speech", text_length: "short", sim: {} },
    ],
  };
  writeFileSync(join(cwd, "arms.json"), JSON.stringify(config));
  await streambench(["run", "arms.json", "--out", ".", "--no-report"], { cwd });
  const linesOf = (name) => readLines(join(cwd, `${name}.jsonl`));
  const files = {
    stream: [...linesOf("streams"), ...linesOf("warmup")],
    round: linesOf("rounds"),
    telemetry: linesOf("telemetry"),
    run: [JSON.parse(read(cwd, "run.json"))],
  };
  expect(new Set(files.stream.map(({ ok }) => ok))).toEqual(new Set([true, false]));
  for (const [name, values] of Object.entries(files)) {
    expect(problems(name, values)).toEqual([]);
    const fields = Object.keys(values[0]).filter((field) => !/^(var|header)_/.test(field));
    expect(fields.sort()).toEqual(Object.keys(schemaOf(name).properties).sort());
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
