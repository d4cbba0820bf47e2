import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { mean, sampleStandardDeviation } from "simple-statistics";
import { describe, expect, test } from "vitest";
import { dryRun, formatSummary, report, summarize } from "../../lib/index.js";
import { rangeOf } from "../../lib/schema/lengths.js";
import { seededRandom } from "../../lib/util/random.js";
import { sessionAt } from "../../lib/workload/conversations.js";
import { readLines, tempFolder } from "../helpers/cli.js";
import { mockServer, sse } from "../helpers/mock-server.js";
import { findingCodes, jsonl, waves, writeFile } from "../helpers/results.js";
import { eventually, readRun, runBriefly, simulator, startRun } from "../helpers/runs.js";

/** Generated prompts on a quick simulator. */
async function onSimulator(config, options) {
  const { url } = await simulator({ prefill_tok_s: 1e6, ...options });
  return runBriefly({ backend: "vllm", url, prompt: null, ...config });
}
// A busy machine may raise its own findings.
const OF_WORK = /prefix_cache|truncated|_output|cache_missed|skipped|unequal/;
const workFindings = async (input) => (await findingCodes(input)).filter((code) => OF_WORK.test(code));
const inOrder = (streams) => streams.toSorted((a, b) => a.t_send - b.t_send);
const sessionsOf = (streams) =>
  [...new Set(streams.map(({ session_id }) => session_id))].map((id) =>
    inOrder(streams.filter(({ session_id }) => session_id === id)),
  );

describe("mixed lengths", () => {
  test("each stream hits its own target, and every arm gets the same", async () => {
    const config = {
      prompt_length: "40..6000",
      max_tokens: { mean: 8, stdev: 4 },
      concurrency: 12,
      repeats: 2,
    };
    const { streams, out } = await onSimulator({ ...config, temperature: [0, 1] });
    for (const line of streams)
      expect([line.prompt_tokens, line.completion_tokens]).toEqual([line.prompt_length, line.max_tokens]);
    const drawn = (temperature) =>
      streams
        .filter((line) => line.temperature === temperature)
        .map((line) => `${line.prompt_id} ${line.prompt_length} ${line.max_tokens}`)
        .sort();
    expect(drawn(0)).toEqual(drawn(1));
    expect(new Set(drawn(0).map((each) => each.split(" ")[1])).size).toBeGreaterThan(20);
    const [cell] = (await summarize(out)).cells;
    expect(cell).toMatchObject({
      prompt_length: null,
      prompt_length_range: "40..6000",
      max_tokens: null,
      cache_hit_share: 0,
    });
    expect(cell.delivery.prompt_tokens.delivered).toBe(cell.delivery.prompt_tokens.asked);
    expect(await workFindings(out)).toEqual([]);
    expect((await report(out)).figures.map(({ id }) => id)).toContain("ttft_ms-by-prompt_tokens");
  });

  test.each([
    ["characters", (text) => text.length],
    ["four characters", (text) => Math.ceil(text.length / 4)],
    ["pieces of words", (text) => text.match(/ ?\w{1,3}|[^\w ]/g).length],
  ])("with no Counter and a tokenizer of %s, after four sizing requests", async (_, count) => {
    const server = await mockServer((reply, { body }) => {
      const usage = {
        prompt_tokens: 9 + count(body.messages.map(({ content }) => content).join("\n")),
        completion_tokens: 1,
      };
      const choices = [{ delta: { content: "a" }, finish_reason: "length" }];
      reply.end(body.stream ? sse({ choices, usage }) : JSON.stringify({ choices, usage }));
    });
    const { streams } = await runBriefly({
      backend: "openai",
      url: server.url,
      prompt: null,
      prompt_length: "100..20000",
      plan_seed: 1,
      concurrency: 40,
    });
    for (const { prompt_tokens, prompt_length } of streams)
      expect(Math.abs(prompt_tokens - prompt_length)).toBeLessThanOrEqual(Math.max(3, 0.04 * prompt_length));
    expect(server.requests.filter(({ body }) => body?.messages)).toHaveLength(44);
  });

  test.each([
    ["100..300", 200, 58],
    [{ mean: 500, stdev: 200 }, 500, 200],
    [{ mean: 500, stdev: 100, shape: "normal" }, 500, 100],
  ])("%o has its mean and deviation", (written, middle, spread) => {
    const settings = { prompt_length: null, ranges: { max_tokens: rangeOf(written) } };
    const prompts = { settings, own: [{ id: null, messages: [], single: 0 }], sizes: {} };
    const random = seededRandom("lengths");
    const limits = Array.from({ length: 8000 }, () => sessionAt(prompts, 0, () => random).turns[0].maxTokens);
    expect(mean(limits) / middle).toBeCloseTo(1, 1.5);
    expect(sampleStandardDeviation(limits) / spread).toBeCloseTo(1, 1);
  });

  test("findings judge a stream by its own numbers", async () => {
    const lines = (fields) =>
      waves({
        cell: "concurrency=4,prompt_length=100..4000,max_tokens=20..400",
        each: (index) => ({
          prompt_length: 100 + 1000 * index,
          prompt_tokens: 100 + 1000 * index,
          max_tokens: 20 + 100 * index,
          tokens: 20 + 100 * index,
          ...fields(index),
        }),
      });
    expect(await findingCodes(lines(() => ({})))).toEqual([]);
    expect(await findingCodes(lines((index) => (index === 3 ? { prompt_tokens: 2048 } : {})))).toEqual([
      "prompt_truncated",
    ]);
    expect(await findingCodes(lines((index) => (index === 0 ? { tokens: 100 } : {})))).toEqual([
      "long_output",
    ]);
    expect(await findingCodes(lines((index) => (index === 3 ? { tokens: 100 } : {})))).toEqual([
      "short_output",
    ]);
  });
});

describe("conversations", () => {
  const CHAT = { turns: 3, prompt_length: 300, max_tokens: 40, concurrency: 2, save_text: true };

  test("a turn waits for the one before, carries its reply, and hits the cache", async () => {
    const { streams, out } = await onSimulator({ ...CHAT, think_time_s: 0.05, repeats: 2 });
    const texts = readLines(join(out, "texts.jsonl"));
    const textOf = (line) =>
      texts.find((each) => each.round_id === line.round_id && each.stream_index === line.stream_index);
    expect(sessionsOf(streams)).toHaveLength(4);
    for (const session of sessionsOf(streams)) {
      expect(session.map(({ turn, prompt_tokens }) => [turn, prompt_tokens])).toEqual([
        [0, 300],
        [1, 640],
        [2, 980],
      ]);
      expect(session[0].cached_tokens).toBe(0);
      for (const [before, after] of [session.slice(0, 2), session.slice(1)]) {
        expect(after.t_send - before.t_end).toBeGreaterThanOrEqual(0.049);
        expect(textOf(after).prompt).toContain(`${textOf(before).prompt}\n${textOf(before).answer}\n`);
      }
    }
    const summary = await summarize(out);
    const [{ by_turn, cache_hit_share, delivery }] = summary.cells;
    expect(by_turn).toMatchObject(
      [300, 640, 980].map((p50, turn) => ({ turn, streams: 4, prompt_tokens: { p50 } })),
    );
    expect(delivery.cache_hit_ceiling).toBeCloseTo((340 + 680) / 1920, 6);
    expect(cache_hit_share).toBeGreaterThan(0.45);
    expect(await workFindings(out)).toEqual([]);
    expect(await workFindings(streams)).toEqual([]);
    expect(formatSummary(summary, "table")).toMatch(/2 +4\/4 +980/);
  });

  test("a failed turn ends its session, and is counted", async () => {
    const { streams, out } = await onSimulator(
      { ...CHAT, concurrency: 1 },
      { fault: "http_error", fault_after: 3 },
    );
    expect(streams.map(({ turn, ok }) => [turn, ok])).toEqual([
      [0, true],
      [1, false],
    ]);
    expect((await summarize(out)).cells[0]).toMatchObject({
      failed: 1,
      delivery: { sessions: { started: 1, cut_short: 1 } },
    });
  });

  test.each([
    { load: "constant", rate: 20, duration_s: 0.2, concurrency: null },
    { load: "closed", duration_s: 0.2 },
  ])("sessions that $load starts run to their end", async (load) => {
    const { streams } = await onSimulator({ ...CHAT, ...load, max_tokens: 4 });
    for (const session of sessionsOf(streams)) expect(session.map(({ turn }) => turn)).toEqual([0, 1, 2]);
    if (load.rate) expect(streams).toHaveLength(12);
  });

  test("a bare file whose last session is unfinished is cut short", async () => {
    const { streams } = await onSimulator(CHAT);
    expect((await summarize(inOrder(streams).slice(0, -1))).cells[0]).toMatchObject({
      streams: 0,
      streams_excluded: 5,
    });
  });

  test.each([
    ["live", "all", /^Q1\n[a-z ]+\nQ2\n[a-z ]+\nQ3$/],
    ["recorded", "all", /^Q1\nA1\nQ2\nA2\nQ3$/],
    ["recorded", 2, /^Q1\nA1\nQ2$/],
  ])("from a file, with %s history and turns: %s", async (history, turns, last) => {
    const conversations = ["Q1", "A1", "Q2", "A2", "Q3", "A3"].map((value) => ({
      from: value[0] === "Q" ? "human" : "gpt",
      value,
    }));
    const prompts_file = writeFile(JSON.stringify([{ id: "chat-7", conversations }]), "chats.json");
    const { streams, out } = await onSimulator({
      prompts_file,
      history,
      turns,
      prefix_cache: "reuse",
      save_text: true,
    });
    expect(readLines(join(out, "texts.jsonl")).at(-1).prompt).toMatch(last);
    expect(streams.at(-1)).toMatchObject({ prompt_id: "chat-7", turns: streams.length });
  });

  test("the context is sized for the last turn", async () => {
    const { url } = await simulator({ prefill_tok_s: 1e6 });
    const { streams } = await runBriefly({
      backend: "ollama",
      model: "sim",
      url,
      prompt: null,
      ...CHAT,
      prompt_length: 1000,
    });
    expect(streams.map(({ ok, context_length }) => [ok, context_length])).toEqual(
      new Array(6).fill([true, 3328]),
    );
    await expect(onSimulator({ ...CHAT, prompt_length: 1000 }, { context_length: 2048 })).rejects.toThrow(
      "over 3 turns",
    );
  });
});

test("under a rate, every turn has a schedule, and the steady window waits for whole sessions", async () => {
  const config = {
    load: "constant",
    rate: 20,
    duration_s: 1.5,
    turns: 3,
    think_time_s: 0.25,
    max_tokens: 4,
    prompt_length: 50,
  };
  const { streams, out } = await onSimulator(config);
  for (const [first, second] of sessionsOf(streams))
    expect(second.t_scheduled).toBeCloseTo(first.t_end + 0.25, 4);
  expect((await summarize(out)).cells[0].ttft_from_schedule_ms.count).toBe(90);
  // The same sessions on a server that takes 10 ms each time.
  const exact = sessionsOf(streams).flatMap((turns, at) =>
    turns.map((line) => {
      const t_send = at / 4 + 0.26 * line.turn;
      return {
        ...line,
        t_send,
        t_scheduled: t_send,
        t_first_token: t_send + 0.005,
        t_last_token: t_send + 0.01,
        total_s: 0.01,
      };
    }),
  );
  expect((await summarize(exact)).cells[0].steady_output_tok_s / (4 * 3 * 4)).toBeCloseTo(1, 1);
});

describe("depth", () => {
  const DEPTH = { context_depth: [0, 4096], prompt_length: 64, concurrency: 2, repeats: 2 };

  test("each stream's own context is filled before the span, and the count proves the hit", async () => {
    const log = join(tempFolder(), "truth.jsonl");
    const server = await simulator({ prefill_tok_s: 1e6, log });
    const { streams, rounds, out } = await runBriefly({
      backend: "vllm",
      url: server.url,
      prompt: null,
      ...DEPTH,
    });
    await server.close();
    const fills = readLines(log).filter(({ prompt_tokens, stream }) => !stream && prompt_tokens > 4000);
    expect(fills.map(({ cached_tokens }) => cached_tokens)).toEqual([0, 0, 0, 0]);
    for (const { t_received, t_last_token } of fills)
      expect(rounds.some(({ t_start, t_end }) => t_received < t_end && t_last_token > t_start)).toBe(false);
    for (const line of streams) {
      expect(line.prompt_tokens).toBe(line.context_depth + 64);
      // The cache works in whole blocks of 16.
      expect(Math.abs(line.cached_tokens - line.context_depth)).toBeLessThanOrEqual(16);
    }
    expect(await workFindings(out)).toEqual([]);
    const ids = (await report(out)).figures.map(({ id }) => id);
    expect(ids).toEqual(
      expect.arrayContaining(["ttft_ms-by-context_depth", "decode_tok_s-by-context_depth"]),
    );
  });

  test("a shared prefix stays cached at every depth", async () => {
    const shared = { prefix_cache: "shared", shared_prefix_length: 1000, prompt_length: 1200 };
    const { streams } = await onSimulator({ ...DEPTH, ...shared, warmup: 1 });
    for (const line of streams)
      expect(Math.abs(line.prompt_tokens - line.cached_tokens - 200)).toBeLessThan(50);
  });

  // Prefill takes 0.05 ms a token, and a request 100 ms more.
  test.each([
    ["a hit that stands out", 32_768, 128, true, expect.closeTo(0.94, 1)],
    ["a miss", 32_768, 128, false, expect.closeTo(0, 1)],
    ["a hit within the overhead", 1024, 128, true, null],
    ["a miss within the overhead", 512, 2048, false, null],
  ])("timed by the client, %s", async (_, depth, prompt_length, isHit, share) => {
    const ttft_ms = 100 + 0.05 * (prompt_length + (isHit ? 0 : depth));
    const lines = waves({
      ...{ concurrency: 1, ttft: ttft_ms, server_prefill_ms: null, fill_ms: 100 + 0.05 * depth },
      ...{ prompt_length, prompt_tokens: depth + prompt_length },
      ...{ context_depth: depth, context_tokens: depth, cacheable_tokens: depth },
    });
    expect((await summarize(lines)).cells[0].delivery.cache_hit_share_by_timing).toEqual(share);
  });

  test.each([
    ["vllm", false, ["cache_missed"]],
    ["ollama", false, ["cache_missed"]],
    ["ollama", true, []],
  ])("on %s with prefix_cache %s, the findings are %j", async (backend, prefix_cache, codes) => {
    const { url } = await simulator({ prefix_cache, prefill_tok_s: 20_000 });
    const { out } = await runBriefly({
      backend,
      model: "sim",
      url,
      prompt: null,
      ...DEPTH,
      context_depth: 4096,
      repeats: 1,
    });
    expect(await workFindings(out)).toEqual(codes);
  });
});

test.each([
  [{ prompt_length: "400..200" }, "a range such as 200..4000"],
  [{ max_tokens: { mean: 100, stdev: 10, max: 50 } }, "min ≤ mean ≤ max"],
  [{ prompt_length: "file" }, "prompt_length must be"],
  [{ max_tokens: "file" }, "Add prompts_file"],
  [{ turns: "all" }, "Add prompts_file"],
  [{ turns: 2, prompt: "Hello" }, "prompt is one turn"],
  [{ context_depth: 100, load: "closed", duration_s: 1 }, "Use load: wave"],
  [{ context_depth: 100, prefix_cache: "reuse" }, "Remove prefix_cache"],
  [{ load: "trace" }, "needs trace_file"],
  [{ trace_file: "t.jsonl" }, "Add load: trace"],
])("%j is refused", (config, message) =>
  expect(dryRun({ backend: "sim", ...config })).rejects.toThrow(message),
);

test.each([
  [
    "conversation",
    { turns: 3, concurrency: 2, think_time_s: 0.1, prompt_length: "50..500", max_tokens: "2..9" },
  ],
  ["trace", { load: "trace", trace_file: "trace.jsonl" }],
])("a killed %s run resumes to the same requests", async (_, own) => {
  const { url } = await simulator({ prefill_tok_s: 1e6 });
  const config = { backend: "vllm", url, prompt: null, repeats: 2, plan_seed: 5, ...own };
  const rows = [0, 1, 2, 3, 4, 5].map((at) => ({
    timestamp: 150 * at,
    input_length: 1100 + at,
    output_length: 2 + at,
    hash_ids: [0, 1, 2 + at],
  }));
  const [whole, killed] = [tempFolder(), tempFolder()];
  for (const cwd of [whole, killed]) writeFileSync(join(cwd, "trace.jsonl"), jsonl(rows));
  const running = startRun(killed, config);
  await eventually(() => expect(readRun(join(killed, "run")).streams.length).toBeGreaterThan(7));
  running.kill("SIGKILL");
  await running;
  await Promise.all([startRun(whole, config), startRun(killed, config)]);
  const requestsIn = (cwd) =>
    readRun(join(cwd, "run"))
      .streams.map((line) =>
        [
          line.repeat,
          line.prompt_id,
          line.turn,
          line.prompt_tokens,
          line.max_tokens,
          line.cached_tokens,
        ].join(),
      )
      .sort();
  expect(requestsIn(killed)).toHaveLength(12);
  expect(requestsIn(killed)).toEqual(requestsIn(whole));
});
