import { expect, test } from "vitest";
import { compare, dryRun, summarize } from "../../lib/index.js";
import { MACHINE_FINDINGS } from "../../lib/judge/findings/machine.js";
import { tempFolder } from "../helpers/cli.js";
import { DONE, delta, finish, mockServer, usage } from "../helpers/mock-server.js";
import { writeFile } from "../helpers/results.js";
import { BRIEF, runBriefly, simulator } from "../helpers/runs.js";

const OLLAMA = { arm: "o", backend: "ollama", model: "m", url: "http://127.0.0.1:1" };
const VLLM = { arm: "v", backend: "vllm", url: "http://127.0.0.1:2" };

/** The dry run's rounds by their arm, warm-ups as "+arm", and unloads as "-model". */
async function stepsOf(arms, config = {}) {
  const lines = await dryRun({ ...BRIEF, warmup: 1, repeats: 4, plan_seed: 1, arms, ...config });
  const steps = lines.flatMap((line) => {
    const [, label, subject] = /^(round|warm|unload) +(?:\d+: )?(\S+)/.exec(line) ?? [];
    return label ? { round: "", warm: "+", unload: "-" }[label] + subject : [];
  });
  return { steps: steps.join(" "), rounds: steps.filter((step) => /^\w/.test(step)) };
}

const repeatsOf = (rounds) =>
  rounds
    .join("")
    .match(/../g)
    .map((pair) => [...pair].sort().join(""));

test("servers that are up take turns, and are warmed once", async () => {
  const { steps, rounds } = await stepsOf([VLLM, { ...VLLM, arm: "w", url: "http://127.0.0.1:3" }]);
  expect(repeatsOf(rounds)).toEqual(Array(4).fill("vw"));
  expect(steps.match(/[+-]\w/g).sort()).toEqual(["+v", "+w"]);
});

test.each([1, 0])(
  "with warmup %i, Ollama makes room for the other's round and is warmed again",
  async (warmup) => {
    const { steps, rounds } = await stepsOf([OLLAMA, VLLM], { warmup });
    expect(repeatsOf(rounds)).toEqual(Array(4).fill("ov"));
    expect(steps).toMatch(/-m (v )+\+o o/);
    expect(steps).not.toMatch(/o \+?v|-m (\+?v )+o/);
  },
);

test.each([
  ["another card", { gpu: 0 }, { gpu: 1 }],
  ["another machine", {}, { url: "http://box.invalid:8000" }],
])("beside a server on %s, Ollama keeps its model", async (_, ollama, vllm) => {
  const { steps } = await stepsOf([
    { ...OLLAMA, ...ollama },
    { ...VLLM, ...vllm },
  ]);
  expect(steps.match(/[+-]\w/g).sort()).toEqual(["+o", "+v"]);
});

test("a server that waits makes room for the third, whose card it shares", async () => {
  const third = { ...VLLM, arm: "w", url: "http://127.0.0.1:3", gpu: 0 };
  const { steps } = await stepsOf([{ ...OLLAMA, gpu: 0 }, { ...VLLM, gpu: 1 }, third], { repeats: 12 });
  expect(steps).toMatch(/o v -m w/);
  expect(steps).not.toMatch(/o (\+?v )*\+?w/);
});

test("one server's models stay in blocks", async () => {
  const { rounds } = await stepsOf([OLLAMA, { ...OLLAMA, arm: "p", model: "n" }, VLLM]);
  expect(repeatsOf(rounds)).toEqual([...Array(4).fill("ov"), "pp", "pp"]);
});

test.each([
  ["order: listed", { order: "listed" }, {}],
  ["hooks that differ", {}, { hooks: { before_arm: "true" } }],
  ["a server that the run starts", {}, { server: "serve" }],
])("with %s, they do not take turns", async (_, config, own) => {
  expect((await stepsOf([OLLAMA, { ...VLLM, ...own }], config)).rounds.join("")).toBe("oooovvvv");
});

test("a real run loads Ollama's model only in warm-ups, and its rounds pair", async () => {
  const [ollama, vllm] = [await simulator({ load_ms: 200 }), await simulator()];
  const arms = [
    { ...OLLAMA, url: ollama.url },
    { ...VLLM, url: vllm.url },
  ];
  const { streams, warmup, rounds, out } = await runBriefly({ arms, warmup: 1, repeats: 4, plan_seed: 1 });
  const loads = (lines) => lines.filter(({ server_load_ms }) => server_load_ms > 150).length;
  expect([loads(streams), loads(warmup) > 1]).toEqual([0, true]);
  expect(new Set(rounds.map(({ interleave_id }) => interleave_id ?? Math.random())).size).toBe(1);
  expect((await compare(out, { baseline: "v" })).cells).toMatchObject([
    { metrics: { ttft_ms: { paired_by: "repeat" } } },
  ]);
});

test("server_starts is refused for a server that we do not start", () =>
  expect(dryRun({ ...VLLM, server_starts: 3 })).rejects.toThrow(
    "server_starts needs a server that the run starts",
  ));

/** It counts a token a character, serves a prompt that it knows at once, and reports no cached tokens. */
function silentCache(counts = true) {
  const known = new Set();
  return mockServer(
    (reply, { body }) => {
      const { content } = body.messages[0];
      const end = () =>
        reply.end(
          delta({ content: "a" }) +
            finish("length") +
            (counts ? usage(1, { prompt_tokens: content.length }) : "") +
            DONE,
        );
      setTimeout(end, known.has(content) ? 1 : 60);
      known.add(content);
    },
    { routes: { "/v1/models": { data: [{ id: "m" }] } } },
  );
}

const PROMPTS = ["a", "b", "c", "d", "e"].map((letter) => letter.repeat(640));
const reusing = (prompts = PROMPTS) => ({
  ...{ backend: "openai", prefix_cache: "reuse", max_tokens: 1, repeats: 4, prompt: null },
  prompts_file: writeFile(prompts.join("\n"), "p.txt"),
});
const cacheableIn = (lines) => lines.map(({ cacheable_tokens }) => cacheable_tokens);

test.each([
  ["equal arms", {}, true],
  ["a server that counts no tokens", {}, false],
  ["a context that is only a label", { context_length: 4096 }, true],
  ["a model that only one arm names", { model: "m" }, true],
])("under reuse, finding the other's prompts gives no verdict and no lead: %s", async (_, own, counts) => {
  const { url } = await silentCache(counts);
  const { streams, out } = await runBriefly({
    ...reusing(),
    url,
    order: "listed",
    arms: [{ arm: "a" }, { arm: "b", ...own }],
  });
  expect(cacheableIn(streams)).toEqual([0, 0, 0, 0, 640, 640, 640, 640]);
  for (const baseline of ["a", "b"])
    expect((await compare(out, { baseline })).cells[0].metrics.ttft_ms.verdict).toBe("unclear");
  const { headlines, findings } = await summarize(out);
  expect(headlines.filter(({ leaders }) => leaders.length === 1)).toEqual([]);
  expect(
    findings.filter(({ code }) => code !== "tokens_estimated" && !(code in MACHINE_FINDINGS)),
  ).toMatchObject([{ code: "unequal_work", evidence: expect.stringContaining("already been sent") }]);
});

test("arms with a server each, or with one prompt that is warmed up, compare", async () => {
  const [one, other] = [await silentCache(), await silentCache()];
  const apart = await runBriefly({
    ...reusing(),
    arms: [
      { arm: "a", url: one.url },
      { arm: "b", url: other.url },
    ],
  });
  const alike = await runBriefly({
    ...reusing(["z".repeat(640)]),
    url: one.url,
    warmup: 1,
    arms: [{ arm: "a" }, { arm: "b" }],
  });
  expect([cacheableIn(apart.streams), cacheableIn(alike.streams)]).toEqual([
    Array(8).fill(0),
    Array(8).fill(640),
  ]);
  for (const { out } of [apart, alike])
    expect((await summarize(out)).findings.map(({ code }) => code)).not.toContain("unequal_work");
});

test("a second run on a server that stayed up is no better than the first", async () => {
  const config = { ...reusing(), url: (await silentCache()).url };
  const [before, after] = [await runBriefly(config), await runBriefly(config)];
  const [cell] = (await compare(before.out, after.out)).cells;
  expect(cell.metrics.ttft_ms.verdict).toBe("unclear");
  expect(JSON.stringify(cell)).toContain("may have cached its prompts in another run");
});

test("a start that two prompts share counts", async () => {
  const prompts = ["x", "y"].map((letter) => "a".repeat(256) + letter.repeat(384));
  const { streams } = await runBriefly({ ...reusing(prompts), url: (await silentCache()).url, repeats: 2 });
  expect(cacheableIn(streams)).toEqual([0, 256]);
});

test("a round that is redone in a later launch knows what its first try sent", async () => {
  const [config, folder] = [{ ...reusing(), url: (await silentCache()).url, repeats: 2 }, tempFolder()];
  const stopper = new AbortController();
  await runBriefly(config, { folder, signal: stopper.signal, onLine: () => stopper.abort() });
  const { streams, abandoned } = await runBriefly(config, { folder });
  expect([cacheableIn(abandoned), cacheableIn(streams)]).toEqual([[0], [640, 0]]);
});

test("a server that is started anew has been sent nothing", async () => {
  const cold = { backend: "sim", prefix_cache: "reuse", warm_state: "cold", repeats: 2 };
  expect(cacheableIn((await runBriefly(cold)).streams)).toEqual([0, 0]);
});
