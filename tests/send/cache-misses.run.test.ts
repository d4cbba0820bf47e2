import { sum } from "simple-statistics";
import { expect, test } from "vitest";
import { formatSummary, summarize } from "../../lib/index.js";
import { DONE, delta, finish, mockServer, usage } from "../helpers/mock-server.js";
import { proxyTo } from "../helpers/proxy.js";
import { jsonl, writeFile } from "../helpers/results.js";
import { runBriefly, simulator } from "../helpers/runs.js";

const PREFILL_TOK_S = 50_000;
const CHAT = {
  backend: "vllm",
  prompt: null,
  prompt_length: 600,
  max_tokens: 100,
  turns: 5,
  history: "live",
};

async function run(config, sim) {
  const server = await simulator({
    prefill_tok_s: PREFILL_TOK_S,
    decode_tok_s: 5000,
    tokens_per_chunk: 8,
    ...sim,
  });
  const done = await runBriefly({ url: server.url, ...config });
  const summary = await summarize(done.out);
  return {
    ...done,
    misses: summary.cells[0].cache_misses,
    said: formatSummary(summary).replaceAll("\n", " "),
  };
}

/** Each prompt has one block of its own. */
const edited = (own = 2) => {
  const requests = [0, 1, 2, 3].map((t) => {
    const hash_ids = Array.from({ length: 10 + 2 * t }, (_, at) => (at === own ? 100 + t : at));
    return { t, type: "n", in: 64 * hash_ids.length, out: 8, hash_ids, api_time: 1 };
  });
  const sessions_file = writeFile(jsonl([{ id: "a", block_size: 64, requests }]), "s.jsonl");
  return { backend: "vllm", prompt: null, max_tokens: null, sessions_file };
};

test.for([
  ["prompt_changed", "changed earlier text (at about token 128)", edited, {}],
  ["reply_changed", "the replay's own cost", () => ({ ...CHAT, history: "recorded" }), {}],
  ["reply_changed", "drops reasoning", () => CHAT, { reasoning_tokens: 20 }],
  [
    "evicted",
    "--gpu-memory-utilization",
    () => ({ ...CHAT, concurrency: 4 }),
    { cache_prompts: 1, slots: 1 },
  ],
  ["not_resumed", "does not resume", () => CHAT, { prefix_cache: false }],
  ["not_resumed", "does not resume", () => ({ ...CHAT, concurrency: 4 }), { prefix_cache: false }],
])("%s, planted alone, gets the missed tokens: %s", async ([cause, words, config, sim]) => {
  const { misses, said, streams } = await run(config(), sim);
  expect(misses.tokens).toBe(sum(streams.map((line) => line.cache_missed_tokens ?? 0)));
  expect(misses.by_cause[cause].tokens / misses.tokens).toBeGreaterThanOrEqual(0.9);
  expect(said).toContain(words);
});

test("a cache that serves nothing misses each prompt and reply, and the untimed pair is in no figure", async () => {
  const { misses, streams, rounds } = await run(
    { ...CHAT, concurrency: 2, telemetry_hz: 10 },
    { prefix_cache: false },
  );
  expect(rounds).toMatchObject([{ page_tokens: 1000, page_requests: 10 }]);
  const continued = streams.filter(({ turn }) => turn < 4);
  expect(streams).toHaveLength(10);
  expect(misses.tokens).toBe(sum(continued.map((line) => line.prompt_tokens + line.completion_tokens)));
  // A wait is never shorter than its prefill.
  expect(misses.seconds).toBeGreaterThanOrEqual(misses.tokens / PREFILL_TOK_S);
  for (const line of streams.filter(({ turn }) => turn === 0))
    expect(line).toMatchObject({ cache_missed_tokens: null, cache_miss_cause: null });
});

test.for(["chat", "messages", "responses"])(
  "a healthy run on %s has none, though its server rounds to blocks",
  async (endpoint) => {
    const { misses, said, streams } = await run({
      ...CHAT,
      endpoint,
      concurrency: 4,
      max_tokens: "60..140",
    });
    expect(streams.some((line) => line.cached_tokens > 0 && line.cached_tokens < line.context_tokens)).toBe(
      true,
    );
    expect(misses).toMatchObject({ tokens: 0, seconds: 0 });
    expect(said).not.toContain("cache missed");
  },
);

test("without the server's count there is only the flag that turns it on", async () => {
  const { url } = await mockServer((reply) =>
    reply.end(delta({ content: "a" }) + finish() + usage(1) + DONE),
  );
  const { misses, said, streams } = await run({
    backend: "vllm",
    url,
    model: "m",
    prompt_length: 32,
    prompt: null,
    turns: 3,
  });
  expect([misses, streams.map((line) => line.cache_missed_tokens)]).toEqual([null, [null, null, null]]);
  expect(said).toContain("start it with --enable-prompt-tokens-details");
});

test("a server that leaves out a count of 0, as vLLM does, is asked whether it counts at all", async () => {
  const { url } = await proxyTo((await simulator()).url, { dropsNoHit: true });
  const { misses, streams } = await run({ ...edited(0), url });
  expect(streams.map((line) => line.cached_tokens)).toEqual(Array(4).fill(null));
  expect(misses.by_cause.prompt_changed.tokens).toBeGreaterThan(2000);
});
