// Deadlines are never early, so lower bounds on times hold on any machine. Upper bounds are for the benchmark.
import { mean, standardDeviation } from "simple-statistics";
import { expect, test, vi } from "vitest";
import { now } from "../../lib/util/clock.js";
import { readLines } from "../helpers/cli.js";
import { eventsOf, keepOpen, sha256, simulator } from "./helpers.js";

const ROUNDING_S = 1e-6;

test("the truth log matches the reply, on the client's clock", async () => {
  const sim = await simulator({ reasoning_tokens: 3 });
  const messages = [
    { role: "system", content: "Be brief." },
    { role: "user", content: "Héllo" },
  ];
  const before = now();
  const response = await sim.chat({ messages });
  const events = await eventsOf(response);
  const after = now();
  const [line] = await vi.waitUntil(() => readLines(sim.log).length > 0 && readLines(sim.log), 60_000);
  expect(line).toMatchObject({
    id: response.headers.get("x-request-id"),
    simulated: true,
    outcome: "done",
    prompt_tokens: events.at(-2).usage.prompt_tokens,
    completion_tokens: 8,
    reasoning_tokens: 3,
    chunks: 8,
    prompt_sha256: sha256("Be brief.\nHéllo"),
    text_sha256: sha256(events.map((event) => event.choices?.[0]?.delta.content ?? "").join("")),
    t_first_token: line.token_times[0],
    t_last_token: line.token_times[7],
  });
  expect(events[0].id).toBe(line.id);
  const times = [before, line.t_received, ...line.token_times, after];
  expect(times).toEqual(times.toSorted((a, b) => a - b));
});

test("no token comes before the load, the wait, the prefill and its own turn", async () => {
  const sim = await simulator({ load_ms: 30, ttft_ms: 20, prefill_tok_s: 100, decode_tok_s: 100 });
  await eventsOf(sim.chat());
  const [{ t_received, token_times, prompt_tokens }] = await sim.truth();
  for (const [index, time] of token_times.entries()) {
    expect(time - t_received).toBeGreaterThan(0.05 + (prompt_tokens + index) / 100 - ROUNDING_S);
  }
});

test("a cache hit skips its prefill", async () => {
  const sim = await simulator({ prefill_tok_s: 1 });
  const prompt = "word ".repeat(4096);
  // The first prefill would take over an hour, but its blocks are held from the start.
  await keepOpen(sim.post("/v1/completions", { prompt: `${prompt}a`, stream: true }));
  const { usage } = await (await sim.post("/v1/completions", { prompt: `${prompt}b` })).json();
  expect(usage).toMatchObject({ prompt_tokens: 4097, prompt_tokens_details: { cached_tokens: 4096 } });
});

test("without the prefix cache nothing is cached", async () => {
  const sim = await simulator({ prefix_cache: false });
  for (const _ of [1, 2]) await eventsOf(sim.chat({ content: "word ".repeat(100) }));
  expect((await sim.truth()).map((line) => line.cached_tokens)).toEqual([0, 0]);
});

test("one slot serves streams in turn", async () => {
  const sim = await simulator({ slots: 1, decode_tok_s: 200 });
  await Promise.all([1, 2, 3].map(() => eventsOf(sim.chat())));
  const [a, b, c] = await sim.truth();
  expect([b.t_started > a.t_last_token, c.t_started > b.t_last_token]).toEqual([true, true]);
});

test("a full queue gives 503, and a client that leaves frees its slot", async () => {
  const sim = await simulator({ slots: 1, max_queue: 1, decode_tok_s: 100 });
  const leaving = new AbortController();
  await keepOpen(sim.chat({ max_tokens: 100_000 }, leaving.signal));
  const queued = await sim.chat();
  expect((await sim.chat()).status).toBe(503);
  leaving.abort();
  expect((await eventsOf(queued)).at(-1)).toBe("[DONE]");
  expect((await sim.truth()).map((line) => line.outcome)).toEqual(["refused", "abandoned", "done"]);
});

test("each further stream slows the others", async () => {
  const sim = await simulator({ decode_tok_s: 1000, batch_slowdown: 10 });
  for (const _ of [1, 2]) await keepOpen(sim.chat({ max_tokens: 100_000 }));
  await eventsOf(sim.chat());
  const [line, ...others] = await sim.truth();
  expect(line.t_last_token - line.t_received).toBeGreaterThan((7 * 21) / 1000 - ROUNDING_S);
  expect(others.map((other) => other.outcome)).toEqual(["cut_short", "cut_short"]);
});

test("chunks hold several tokens, but never reasoning and answer together", async () => {
  const sim = await simulator({ tokens_per_chunk: 4, reasoning_tokens: 5 });
  const stream_options = { include_usage: true, continuous_usage_stats: true };
  const events = await eventsOf(sim.chat({ max_tokens: 11, stream_options }));
  expect(events.slice(0, -1).map((event) => event.usage.completion_tokens)).toEqual([0, 4, 5, 9, 11, 11]);
});

test("the answer depends on the prompt alone", async () => {
  const sim = await simulator({ tokens_per_chunk: 3 });
  await eventsOf(sim.chat({ content: "one" }));
  await (
    await sim.post("/api/generate", { model: "m", prompt: "one", stream: false, options: { num_predict: 8 } })
  ).text();
  await eventsOf(sim.chat({ content: "two" }));
  const [a, b, c] = (await sim.truth()).map((line) => line.text_sha256);
  expect([a === b, a === c]).toEqual([true, false]);
});

test("a batch serves through the same routes, and its log tells of preemption and this start's speed", async () => {
  const sim = await simulator({ batch_tokens: 16, kv_tokens: 150, decode_tok_s: 2000, start_spread: 0.1 });
  const replies = await Promise.all(
    [1, 2, 3].map((nth) => eventsOf(sim.chat({ content: `Story ${nth}`, max_tokens: 120 }))),
  );
  expect(replies.map((events) => events.at(-2).usage.completion_tokens)).toEqual([120, 120, 120]);
  expect((await sim.chat({ max_tokens: 150 })).status).toBe(400);
  const lines = (await sim.truth()).filter(({ outcome }) => outcome === "done");
  expect(lines.some(({ preemptions }) => preemptions > 0)).toBe(true);
  expect(new Set(lines.map(({ start_speed }) => start_speed)).size).toBe(1);
  expect(lines[0].start_speed).not.toBe(1);
});

test("answers of mixed length depend on the prompt alone", async () => {
  const sim = await simulator({ stop_after: 40, stop_spread: 0.5 });
  const lengthOf = async (nth) =>
    (await eventsOf(sim.chat({ content: `Story ${nth}`, max_tokens: 1000 }))).at(-2).usage.completion_tokens;
  const lengths = await Promise.all(Array.from({ length: 200 }, (_, nth) => lengthOf(nth)));
  const logs = lengths.map((length) => Math.log(length / 40));
  expect(Math.abs(mean(logs))).toBeLessThan(0.1);
  expect(standardDeviation(logs)).toBeCloseTo(0.5, 1);
  expect(await lengthOf(7)).toBe(lengths[7]);
});
