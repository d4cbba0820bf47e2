import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { readLines } from "../helpers/cli.js";
import { mockServer } from "../helpers/mock-server.js";
import {
  cli,
  cliEach,
  expectAsReleased,
  FIXTURES,
  growing,
  keysOf,
  library,
  losses,
  read,
  readJson,
  required,
  sorted,
  succeeds,
  workFolder,
} from "./release.js";

const { run, UsageError } = library();
const COMMANDS = "run summarize compare report check init calibrate verify restore simulate".split(" ");
const STEPS = ["starting the server", "probing", "sampling the idle draw", "warming up", "measuring"];
const BRIEF = { prompt: "Hi", max_tokens: 4, repeats: 1, warmup: 0, probe: false, telemetry_hz: 0 };

test("the comparison that all pins rest on allows additions, and nothing else", () => {
  const released = { a: 1, b: [{ c: null }] };
  expect(losses(released, { new: 0, a: 1 + 1e-12, b: [{ c: null, d: 2 }] })).toEqual([]);
  for (const now of [
    { a: 1 },
    { a: 1.000001, b: [{ c: null }] },
    { a: "1", b: [{ c: null }] },
    { a: 1, b: [{ c: 0 }] },
    { a: 1, b: [] },
    { b: [{ c: null }], a: 1 },
  ])
    expect(losses(released, now)).toHaveLength(1);
});

/** Each flag of a help text, with what yargs prints of it in brackets. */
function flagsOf(help) {
  const [options] = help.split("\nExamples:");
  const entries = options.matchAll(/^ {2}(?:-(\w), | {4})?--([\w-]+)(.*(?:\n(?: {7}| {0,6}\[).*)*)/gm);
  const flags = [...entries].map(([, alias, name, wrapped]) => {
    const text = wrapped.replace(/\s+/g, " ");
    const choices = /\[choices: (.*?)\]/.exec(text)?.[1].match(/\w+/g);
    const facts = {
      alias,
      takesValue: !text.includes("[boolean]"),
      choices: choices && growing(choices.sort()),
      default: /\[default: ("[^"]*"|[\w.]+)\]/.exec(text)?.[1].replaceAll('"', ""),
    };
    return [name, facts];
  });
  return sorted(Object.fromEntries(flags));
}

test("every command keeps its flags, aliases, choices and defaults", async () => {
  const [completion, ...helps] = await cliEach(workFolder(), [
    ["completion"],
    ...COMMANDS.map((command) => [command, "--help"]),
  ]);
  expect(await succeeds(completion)).toMatch(/complete|compdef/);
  const flags = {};
  for (const [at, command] of COMMANDS.entries()) {
    expect(await succeeds(helps[at])).toContain(`streambench ${command}`);
    flags[command] = flagsOf(helps[at].stdout);
  }
  expectAsReleased("flags", flags);
});

test("the package keeps its exports and its command", async () => {
  const { bin, type } = required("streambench/package.json");
  const exports = Object.entries(library()).map(([name, value]) => [name, typeof value]);
  expectAsReleased("package", { bin, type, exports: Object.fromEntries(exports) });
  await expect(run({ backend: "sim", concurrency: 0 })).rejects.toBeInstanceOf(UsageError);
});

/** The plain schemas of which a value has to match one. */
function alternatives(schema, root) {
  if (schema.$ref) return alternatives(root.definitions[schema.$ref.split("/").at(-1)], root);
  const list = schema.anyOf ?? schema.oneOf;
  if (list) return list.flatMap((inner) => alternatives(inner, root));
  if (Array.isArray(schema.type)) return schema.type.map((type) => ({ ...schema, type }));
  const values = "const" in schema ? [schema.const] : schema.enum;
  return values?.map((value) => ({ type: schema.type ?? typeof value, value })) ?? [schema];
}

/** Where the schema `now` refuses what the schema `released` accepted. */
function narrowings(released, now, isInput) {
  const within = (old, current, path) =>
    alternatives(old, released).flatMap((one) => {
      const tries = alternatives(current, now)
        .filter(({ type }) => !type || type === one.type || (type === "number" && one.type === "integer"))
        .filter((other) => !("value" in other) || other.value === one.value)
        .map((other) => differences(one, other, path));
      return tries.sort((a, b) => a.length - b.length)[0] ?? [`${path} refuses ${one.value ?? one.type}`];
    });
  const differences = (old, current, path) => {
    const isTighter = (word) => {
      if (/^(min|exclusiveMin)/.test(word)) return !(old[word] >= current[word]);
      if (/^(max|exclusiveMax)/.test(word)) return !(old[word] <= current[word]);
      if (word === "required") return isInput && current.required.some((key) => !old.required?.includes(key));
      if (word === "additionalProperties") return current[word] === false && old[word] !== false;
      return ["pattern", "uniqueItems"].includes(word) && old[word] !== current[word];
    };
    const inner = (word) =>
      typeof old[word] === "object" && current[word] ? within(old[word], current[word], `${path}[]`) : [];
    return [
      ...Object.keys(current)
        .filter(isTighter)
        .map((word) => `${path} has a tighter ${word}`),
      ...("default" in old && JSON.stringify(old.default) !== JSON.stringify(current.default)
        ? [`${path} has another default`]
        : []),
      ...["items", "additionalProperties", "propertyNames"].flatMap(inner),
      ...Object.entries(old.properties ?? {}).flatMap(([key, schema]) => {
        if (!current.properties?.[key]) return [`${path}.${key} is gone`];
        // Levels of arms nest without end, and all below the first are alike.
        if (key === "arms" && path !== "") return [];
        return within(schema, current.properties[key], `${path}.${key}`);
      }),
    ];
  };
  return within(released, now, "");
}

test.each(readdirSync(join(FIXTURES, "schemas")))("%s keeps every key, type, choice and range", (name) => {
  const [released, now] = [readJson(FIXTURES, "schemas", name), required(`streambench/schemas/${name}`)];
  expect(narrowings(released, now, name.startsWith("arms"))).toEqual([]);
});

test("a narrower schema would be noticed", () => {
  const released = readJson(FIXTURES, "schemas/arms.schema.json");
  const text = read(FIXTURES, "schemas/arms.schema.json");
  for (const [from, to] of [
    ['"poisson",', ""],
    ['"maximum":100000', '"maximum":99'],
    ['"max_restarts"', '"restarts"'],
  ])
    expect(narrowings(released, JSON.parse(text.replaceAll(from, to)), true)).not.toEqual([]);
});

test("a run's files, events and result keep their keys, in order", async () => {
  const out = join(workFolder(), "run");
  const seen = { progress: [], lines: [], logs: [] };
  const stopper = new AbortController();
  onTestFinished(() => stopper.abort());
  const config = {
    ...BRIEF,
    order: "listed",
    slo: { ttft_ms: 500 },
    vars: { mine: 1 },
    record_headers: "x-request-id",
    sim: { ttft_ms: 1, decode_tok_s: 1000 },
    arms: [
      { backend: "speech", warmup: 1, probe: true },
      // Rounds go on until there are samples, however long a busy machine takes to give one.
      { backend: "sim", power_cap_w: 200, telemetry_hz: 1, repeats: 10_000, max_tokens: 100 },
    ],
  };
  const sampleOf = (kind) => readLines(join(out, "telemetry.jsonl")).find((line) => line.kind === kind);
  const result = await run(config, {
    out,
    signal: stopper.signal,
    onLine: (line, text) => {
      seen.lines.push({ line, text });
      if (line.backend === "sim" && line.repeat > 0 && sampleOf("gpu") && sampleOf("process"))
        stopper.abort();
    },
    onProgress: (progress) => seen.progress.push(progress),
    onLog: (level, message) => seen.logs.push([level, typeof message]),
  });
  const first = (name) => readLines(join(out, `${name}.jsonl`))[0];
  const record = readJson(out, "run.json");
  const arms = record.arms.slice(1).map((arm) => ({ ...arm, settings: {}, fingerprints: {} }));
  expect(seen.logs).toContainEqual(["info", "string"]);
  expect(seen.lines[0].line).toEqual(first("streams"));
  expect(JSON.parse(seen.lines[0].text)).toEqual(first("streams"));
  expectAsReleased("keys", {
    files: growing(readdirSync(out).sort()),
    first_twenty: Object.keys(first("streams")).slice(0, 20),
    stream: keysOf(first("streams")),
    warmup: keysOf(first("warmup")),
    round: keysOf(first("rounds")),
    gpu_sample: keysOf(sampleOf("gpu")),
    process_sample: keysOf(sampleOf("process")),
    log: sorted(keysOf(first("log"))),
    run: keysOf({
      ...record,
      launches: record.launches.map((launch) => ({ ...launch, git: null })),
      arms,
      files: sorted(record.files),
    }),
    result: sorted(keysOf(result)),
    status: [result.status, record.status],
    progress: sorted(keysOf(seen.progress[0])),
    steps: growing(STEPS.filter((name) => seen.progress.some(({ step }) => step === name))),
  });
});

test("calibrate keeps its JSON keys", async () => {
  const flags = ["--concurrency", "1", "--decode-tok-s", "2", "--format", "json"];
  expectAsReleased("calibrate", keysOf(JSON.parse(await succeeds(cli(workFolder(), "calibrate", ...flags)))));
});

const flagsFor = (url) =>
  Object.entries({ ...BRIEF, backend: "openai", url }).map(
    ([name, value]) => `--${name.replaceAll("_", "-")}=${value}`,
  );

test("--out - prints the lines; a failed stream exits with 1; a problem in check, and bad usage, with 2", async () => {
  const cwd = workFolder();
  const good = flagsFor((await mockServer()).url);
  const bad = flagsFor((await mockServer((reply) => reply.writeHead(500).end("broken"))).url);
  const results = await cliEach(cwd, [
    ["run", ...good, "--out", "-", "--no-report"],
    ["check", ...good],
    ["run", ...bad, "--out", "failed", "--no-report"],
    ["check", ...bad],
    ["run", ...good, "--no-such-flag"],
    ["run", ...good, "--concurrency", "0"],
    ["summarize", "absent"],
    ["verify"],
  ]);
  expect(results.map(({ exitCode }) => exitCode)).toEqual([0, 0, 1, 2, 2, 2, 2, 2]);
  const [folder] = readdirSync(join(cwd, "out"));
  expect(folder).toMatch(/^run-\d{8}T\d{6}Z$/);
  expect(results[0].stdout).toBe(read(cwd, "out", folder, "streams.jsonl"));
  expectAsReleased("text-line", keysOf(JSON.parse(results[0].stdout)));
});

test("a signal exits with 128 + n, and the open stream writes its line", async () => {
  const cwd = workFolder();
  const { url } = await mockServer(() => running.kill("SIGINT"));
  const running = cli(cwd, "run", ...flagsFor(url), "--out", "run");
  expect((await running).exitCode).toBe(130);
  expect(readLines(join(cwd, "run/streams.jsonl"))).toMatchObject([{ ok: false, error_kind: "aborted" }]);
});
