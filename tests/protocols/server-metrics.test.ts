import { readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { sum } from "simple-statistics";
import { expect, test } from "vitest";
import { chat } from "../../lib/protocols/chat.js";
import { parsePage } from "../../lib/protocols/prometheus.js";
import { readingOf } from "../../lib/protocols/server-metrics.js";
import { figuresBetween } from "../../lib/server/metrics-page.js";
import { ROOT } from "../helpers/cli.js";

const fixture = (name) => readFileSync(join(ROOT, "tests/fixtures/metrics", name), "utf8");
const pageOf = (...lines) => readingOf(`${lines.join("\n")}\n`);
const TOKENS = "vllm:generation_tokens_total";

test.each(["llamacpp", "vllm"])("the real %s counts the tokens that our streams got", (server) => {
  const [before, after] = ["before", "after"].map((name) => readingOf(fixture(`${server}-${name}.prom`)));
  const figures = figuresBetween(before, after);
  expect(figures.page_tokens).toBe(sum(JSON.parse(fixture(`${server}-between.json`))));
  expect(after).toMatchObject({ requests_running: 0, requests_waiting: 0, drafted: null });
  expect(figures).toMatchObject(
    server === "vllm"
      ? { page_requests: 4, page_preemptions: 0 }
      : { page_queue_ms: null, page_preemptions: null },
  );
  // Two of the four had to wait for a slot.
  if (server === "vllm") expect(figures.page_queue_ms).toBeGreaterThan(100);
});

test("whole names are matched, counts add up over engines, and a share is the fullest engine's", () => {
  const reading = pageOf(
    'vllm:num_requests_waiting{engine="0"} 2.0',
    'vllm:num_requests_waiting{engine="1"} 3.0 1700000000000',
    'vllm:num_requests_waiting_by_reason{reason="capacity"} 50',
    "vllm:generation_tokens_created 1.7e+09",
    'vllm:gpu_cache_usage_perc{engine="0"} 0.75',
    'vllm:gpu_cache_usage_perc{engine="1"} 0.5',
  );
  expect(reading).toMatchObject({
    requests_waiting: 5,
    kv_usage: 0.75,
    generated_tokens: null,
    preemptions: null,
  });
});

test("SGLang's ranks and its total over priorities are not counted twice", () => {
  const reading = pageOf(
    ...[0, 1].flatMap((dp) =>
      [0, 1].map((tp) => `sglang:num_running_reqs{dp_rank="${dp}",tp_rank="${tp}"} 4`),
    ),
    ...['"" } 7', '"1"} 3', '"2"} 4'].map((rest) => `sglang:num_queue_reqs{priority=${rest}`),
  );
  expect(reading).toMatchObject({ requests_running: 8, requests_waiting: 7 });
});

test.each([
  ["not a number", `${TOKENS}{engine="0"} 5\n${TOKENS}{engine="1"} NaN\n`],
  ["an open label", `${TOKENS}{engine="0"} 5\n${TOKENS}{engine="1} 7\n`],
  ["a page cut within its number", `${TOKENS} 12`],
  ["a negative count", `${TOKENS} -3\n`],
  ["a decimal comma", `${TOKENS} 1,5\n`],
])("%s gives no figure", (_, page) => {
  expect(readingOf(page).generated_tokens).toBeNull();
});

test("a restart, or another replica, gives no differences; six digits are allowed for", () => {
  const at = (tokens, started = 100) =>
    pageOf(`${TOKENS} ${tokens}`, `process_start_time_seconds ${started}`);
  const gain = (before, after) => figuresBetween(before, after).page_tokens;
  expect([gain(at(5), at(9)), gain(at(9), at(5)), gain(at(5), at(9, 200))]).toEqual([4, null, null]);
  expect(pageOf("llamacpp:tokens_predicted_total 1.31297e+07").rounding).toBe(100);
});

test("any labels and value are read back as they were written", () => {
  const text = fc.string({ unit: fc.constantFrom(...'ab ,{}"\\\n=#é') });
  const labels = fc.dictionary(fc.stringMatching(/^[a-z]\w{0,5}$/), text, { noNullPrototype: true });
  const value = fc.double({ noNaN: true, noDefaultInfinity: true }).map((each) => each + 0);
  const escaped = (own) => own.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n");
  fc.assert(
    fc.property(
      fc.array(fc.record({ labels, value }), { minLength: 1 }),
      fc.constantFrom("\n", "\r\n"),
      (all, end) => {
        const lines = all.map(
          (each) =>
            `a:b{${Object.entries(each.labels).map(([name, own]) => `${name}="${escaped(own)}"`)}} ${each.value}${end}`,
        );
        expect(parsePage(`# TYPE a:b gauge${end}${lines.join("")}`, new Set(["a:b"])).get("a:b")).toEqual(
          all,
        );
      },
    ),
    { seed: 1 },
  );
});

test("a real page that is cut anywhere gives its true count or none, and one that is mangled never throws", () => {
  const page = fixture("vllm-after.prom");
  const whole = readingOf(page);
  const starts = [...page.matchAll(/^vllm:(generation_tokens_total|kv_cache|num_requests_waiting)/gm)];
  const place = fc.tuple(fc.constantFrom(...starts), fc.nat(130)).map(([{ index }, more]) => index + more);
  fc.assert(
    fc.property(place, fc.nat(20), fc.string({ unit: "binary" }), (at, lost, junk) => {
      expect([null, whole.generated_tokens]).toContain(readingOf(page.slice(0, at)).generated_tokens);
      for (const value of Object.values(readingOf(page.slice(0, at) + junk + page.slice(at + lost))))
        expect(value === null || (value >= 0 && Number.isFinite(value))).toBe(true);
    }),
    { seed: 1, numRuns: 300 },
  );
});

test("a reply's own figures are read", () => {
  const speculative_decoding = { num_draft_tokens: 30, num_accepted_draft_tokens: 21 };
  const metrics = {
    queue_time_ms: 12.5,
    time_to_first_token_ms: 80,
    generation_time_ms: 900,
    speculative_decoding,
  };
  expect(chat.decoder()({ choices: [], metrics })).toMatchObject({
    ...{ queueMs: 12.5, prefillMs: 80, decodeMs: 900 },
    ...{ draftTokens: 30, acceptedDraftTokens: 21 },
  });
  expect(chat.decoder()({ timings: { draft_n: 8, draft_n_accepted: 6 } }).acceptedDraftTokens).toBe(6);
});

test("SGLang's empty priority is a total on the queue gauges, and a part on the counters", () => {
  const series = (name, empty, high) =>
    `sglang:${name}{priority=""} ${empty}\nsglang:${name}{priority="1"} ${high}\n`;
  const page = series("num_running_reqs", 3, 2) + series("generation_tokens_total", 0, 30);
  expect(readingOf(page)).toMatchObject({ requests_running: 3, generated_tokens: 30 });
});
