import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { ROOT, readLines } from "../helpers/cli.js";
import { mockServer, sse } from "../helpers/mock-server.js";
import { least, most } from "./program/backend.js";
import { FIXTURES, library, read, readJson, sha256, succeeds, workFolder } from "./release.js";

const PROGRAM = join(ROOT, "tests/release/program");

test("a program written against every released type still compiles", async () => {
  const exported = [...read(FIXTURES, "types/index.d.ts").matchAll(/\{(.*)\}/g)].flatMap(
    ([, names]) => names.match(/\b[A-Z]\w+/g) ?? [],
  );
  const program = read(PROGRAM, "members.ts") + read(PROGRAM, "calls.ts");
  expect(exported.filter((name) => !new RegExp(`(Now|bench)\\.${name}\\b`).test(program))).toEqual([]);
  await succeeds(execa("tsc", ["-p", PROGRAM], { cwd: ROOT, preferLocal: true, reject: false }));
});

const EVENTS = [
  { thought: "hm" },
  { piece: "a" },
  { piece: "b", last: true, why: "stop", read: 5, count: 3 },
];
const ROUTES = {
  "/ready": {},
  "/about": { version: "9.9" },
  "/api/version": { version: "digest" },
  "/v1/models": { data: [{ id: "m" }] },
};

test("backends written against the release register and run", async () => {
  const out = join(workFolder(), "run");
  const events = await mockServer((reply) => reply.end(EVENTS.map(sse).join("")));
  const ndjson = await mockServer(
    (reply) => reply.end(EVENTS.map((event) => `${JSON.stringify(event)}\n`).join("")),
    {
      routes: ROUTES,
    },
  );
  const calls = new Set();
  const config = {
    model: "m",
    prompt: "Hello",
    prefix_cache: "reuse",
    max_tokens: 7,
    repeats: 1,
    warmup: 0,
    probe: false,
    telemetry_hz: 0,
    order: "listed",
    arms: [
      { backend: "least", url: events.url },
      { backend: "most", warm_state: "cold", vars: { mine: 1 } },
      { backend: "most", client: "sdk" },
    ],
  };
  const running = library().run(config, { out, backends: { least, most: most(ndjson.url, calls) } });
  const lines = [];
  for await (const line of running) lines.push(line);

  expect(await running).toMatchObject({ folder: out, status: "complete", streams: 3, failed: 0 });
  const measured = {
    prompt_tokens: 5,
    completion_tokens: 3,
    cached_tokens: 1,
    finish_reason: "stop",
    text_sha256: sha256("ab"),
    reasoning_chars: 2,
    served_model: "served",
    server_load_ms: 2,
    server_prefill_ms: 3,
    server_decode_ms: 4,
  };
  expect(lines).toMatchObject(
    ["least-m", "most-m-mine=1", "most-m-sdk"].map((arm) => ({ arm, ...measured })),
  );
  const body = {
    text: "Hello",
    role: "user",
    limit: 7,
    length: null,
    temperature: 0,
    stream: true,
    model: "m",
  };
  expect(events.requests).toMatchObject([{ path: "/generate", body: { ...body, seed: null } }]);
  expect(ndjson.requests.map((request) => request.body)).toContainEqual({
    ...body,
    seed: 42,
    vars: { mine: 1 },
  });
  expect([...calls].sort()).toEqual(["inspect m 200", "unload m", "viaSdk"]);
  expect(readJson(out, "run.json").arms[1].server).toMatchObject({
    version: "9.9",
    model_digest: "digest",
    quantization: "q4",
    context_length: 4096,
    slots: 2,
  });
  expect(readLines(join(out, "rounds.jsonl"))[1].model_gpu_share).toBe(0.5);
});
