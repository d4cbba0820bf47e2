import { expect, test } from "vitest";
import { summarize } from "../../lib/api/summarize.js";
import {
  bare,
  failure,
  findingCodes,
  roundLines,
  streamLine,
  waves,
  writePoweredRun,
  writeRun,
} from "../helpers/results.js";

const lines = (fields) => () => waves(fields);
const oldLines = (fields) => () => bare(waves(fields));
const first = (fields) => lines({ each: (index, repeat) => (index + repeat === 0 ? fields : {}) });
const inRounds = (roundFields, fields) => () => {
  const streams = waves(fields);
  return writeRun({
    streams,
    rounds: roundLines(streams, typeof roundFields === "function" ? roundFields : () => roundFields),
  });
};
const onGpu =
  (fieldsAt, fields = { power_cap_w: 300 }, roundFields = {}) =>
  () =>
    writePoweredRun(waves(fields), fieldsAt, roundFields);
const inSlots = (slots) => (index) => ({ ttft: 20 + 2020 * Math.floor(index / slots) });
const speeds = (list) => lines({ repeats: list.length, each: (_, repeat) => ({ speed: list[repeat] }) });
const atRate = (ttftOf) => () =>
  Array.from({ length: 30 }, (_, index) =>
    streamLine({
      load: "constant",
      rate: 2,
      concurrency: null,
      wave: null,
      stream_index: index,
      at: 1000 + index / 2,
      ttft: ttftOf(index),
    }),
  );

const KERNEL = { stamp_source: "kernel", doubtful_chunks: 0, ttft_doubt_ms: 0 };
const OWN = { prompt_length: null, context_length: null };
const CROWDED = {
  host_cores: 2,
  host_busy_cores: 2,
  host_other_cores: 1.9,
  host_pressure_pct: 99,
  host_run_queue: 25,
};

// Each input under `raises` must give its finding and no other. Each under `spares` must give none at all.
const CASES = {
  failures: {
    raises: { "one failure": first(failure()) },
    spares: { "a healthy run": lines(), "healthy old lines": oldLines() },
  },
  serial_serving: {
    raises: {
      "one slot": lines({ each: inSlots(1) }),
      "4 slots for 16": lines({ concurrency: 16, each: inSlots(4) }),
      "12 slots for 16": lines({ concurrency: 16, each: inSlots(12) }),
      "one slot for two, whose prompts take longer than their answers": lines({
        repeats: 1,
        concurrency: 2,
        each: (index) => ({ ttft: 5000 + 7000 * index }),
      }),
    },
    spares: {
      "a slow first token under a rate": atRate(() => 8000),
      "answers too short to overlap": lines({
        tokens: 2,
        max_tokens: 2,
        each: (index) => ({ ttft: 100 + 100 * index }),
      }),
      "a client that sent in turn": lines({ repeats: 1, each: (index) => ({ at: 1000 + 3 * index }) }),
    },
  },
  prefix_cache: {
    raises: {
      "reported hits": lines({ cached_tokens: 1000 }),
      "a short prompt cached whole": lines({ prompt_length: 40, prompt_tokens: 40, cached_tokens: 39 }),
      "a long template": inRounds({ template_tokens: 540 }),
      "one prompt for all": lines({ prompt_sha256: "same" }),
      "the same prompts in two cells": () =>
        [1, 2].flatMap((concurrency) =>
          waves({ concurrency, each: (index, repeat) => ({ prompt_sha256: `${index} ${repeat}` }) }),
        ),
      "old lines with one text": oldLines({ text_sha256: "same" }),
    },
    spares: {
      "a usual template": inRounds({ template_tokens: 70 }),
      "a long template that the server says it did not cache": inRounds(
        { template_tokens: 540 },
        { cached_tokens: 0 },
      ),
      "a cached chat template": lines({ cached_tokens: 70 }),
      "reuse that was asked for": lines({
        prefix_cache: "reuse",
        prompt_sha256: "same",
        cached_tokens: 1023,
      }),
      "a shared prefix that was asked for": lines({ prefix_cache: "shared", cached_tokens: 512 }),
      "one text for different prompts": lines({ text_sha256: "same" }),
      "a server that reports no hit": lines({ prompt_sha256: "same", cached_tokens: 0 }),
    },
  },
  short_output: {
    raises: {
      "one-word answers": lines({ tokens: 2, finish_reason: "stop" }),
      "a full context": lines({ tokens: 50 }),
      "old lines": oldLines({ tokens: 3, finish_reason: "stop" }),
    },
    spares: {
      "nearly the limit": lines({ tokens: 95, finish_reason: "stop" }),
      "a small limit": oldLines({ tokens: 4 }),
    },
  },
  long_output: {
    raises: { "422 tokens for 10": lines({ max_tokens: 10, tokens: 422 }) },
    spares: { "a counted end token": lines({ tokens: 102 }) },
  },
  no_answer: {
    raises: { "only thoughts": lines({ text_chars: 0, text_sha256: null, reasoning_chars: 400 }) },
    spares: { "thoughts, then an answer": lines({ reasoning_chars: 400 }) },
  },
  network_latency: {
    raises: { "30 ms of 100": lines({ connect_ms: 30 }) },
    spares: {
      "a busy machine's own server": inRounds({ host_cores: 2 }, { connect_ms: 30 }),
      "30 ms of 3000": lines({ connect_ms: 30, ttft: 3000 }),
      "handshakes that queue on loopback": lines({
        concurrency: 64,
        each: (index) => ({ connect_ms: 0.2 + 2 * index }),
      }),
    },
  },
  prompt_truncated: {
    raises: {
      "half the context": lines({ prompt_length: 7900, prompt_tokens: 2050 }),
      "more words than tokens": lines({ ...OWN, prompt_tokens: 2051, prompt_words: 6000 }),
      "prompts of any length with one count": lines({
        ...OWN,
        prompt_tokens: 2051,
        prompt_words: 1,
        each: (index) => ({ prompt_chars: 4000 * (index + 1) }),
      }),
      "a user's own prompt": lines({ prompt_length: null, prompt_tokens: 4096 }),
    },
    spares: {
      "own prompts that are counted whole": lines({
        ...OWN,
        each: (index) => ({
          prompt_tokens: 900 * (index + 1),
          prompt_words: 700 * (index + 1),
          prompt_chars: 4000 * (index + 1),
        }),
      }),
      "one own prompt": lines({ ...OWN, prompt_tokens: 900, prompt_words: 700, prompt_chars: 4000 }),
      "within calibration": lines({ prompt_tokens: 1015 }),
      "a user's short prompt": lines({ prompt_length: null, prompt_tokens: 9 }),
    },
  },
  tokens_estimated: {
    raises: {
      "counted chunks": lines({ token_source: "chunks", prompt_tokens: null, tokens: 30 }),
      "old lines": oldLines({ prompt_tokens: null }),
    },
    spares: { "chunks of several tokens": lines({ chunks: 25, reads: 25 }) },
  },
  buffered: {
    raises: {
      "a few reads": lines({ reads: 3 }),
      "old lines from one read": oldLines({ speed: Number.POSITIVE_INFINITY, decode_tok_s: null }),
    },
    spares: {
      "old lines of drafts that the server's time bears out": lines({ reads: 13 }),
      "a burst that a late client made": inRounds(
        { loop_lag_max_ms: 90 },
        { token_check: "buffered", first_read_tokens: 5 },
      ),
      "some merged reads": lines({ reads: 60 }),
      "no streaming": lines({ stream: false, reads: 1, ttft_ms: null }),
    },
  },
  model_reloaded: {
    raises: {
      "a whole wave of 16": lines({
        concurrency: 16,
        each: (index, repeat) => ({ server_load_ms: (repeat === 1 ? 2500 : 300) + 80 * index }),
      }),
      once: first({ server_load_ms: 400 }),
      "a load for each lone request": lines({ concurrency: 1, server_load_ms: 1500 }),
      "every time": lines({ server_load_ms: 2500 }),
    },
    spares: {
      "a warm Ollama whose requests wait for each other": lines({
        concurrency: 16,
        each: (index) => ({ server_load_ms: 300 + 80 * index }),
      }),
      "a warm Ollama": first({ server_load_ms: 16 }),
      "a cold cell": lines({ warm_state: "cold", server_load_ms: 2500 }),
    },
  },
  wrong_model: {
    raises: {
      "another name": lines({ model: "any-model-name" }),
      "another tag": lines({ model: "mistral:7b", served_model: "mistral:22b" }),
    },
    spares: {
      "the default tag": lines({ served_model: "mistral:latest" }),
      "a dated name": lines({ model: "gpt-4o", served_model: "gpt-4o-2024-08-06" }),
      "a file's path": lines({ served_model: "/models/Mistral.gguf" }),
    },
  },
  cold_start: {
    raises: {
      "one round after a failed warm-up": inRounds(({ repeat }) => ({ warmup_failed: repeat === 0 })),
    },
    spares: {
      "a warm-up that worked": inRounds({ warmup_failed: false }),
      "a round line without the field": inRounds({}),
    },
  },
  cpu_offload: {
    raises: { "99% on the GPU": inRounds({ model_gpu_share: 0.99 }) },
    spares: { "all on the GPU": inRounds({ model_gpu_share: 1 }) },
  },
  client_saturated: {
    raises: {
      lag: inRounds({ loop_lag_p99_ms: 40 }),
      CPU: inRounds({ client_cpu_pct: 98 }),
      "slow sending": inRounds({ send_spread_ms: 300 }),
      "late sending": inRounds({ send_late_p99_ms: 40 }),
      "one long delay in five rounds": inRounds(({ repeat }) => ({ loop_lag_max_ms: repeat ? 1 : 800 }), {
        repeats: 5,
      }),
      "merged reads": lines({ ...KERNEL, doubtful_chunks: 5 }),
      "a first token that was read with the second": lines({
        ...KERNEL,
        doubtful_chunks: 1,
        ttft_doubt_ms: 30,
      }),
    },
    spares: {
      "lag and CPU that the kernel's stamps outlast": inRounds(
        { loop_lag_p99_ms: 15, client_cpu_pct: 98 },
        KERNEL,
      ),
      "a doubt that is small beside TTFT": lines({
        ...KERNEL,
        ttft: 5000,
        doubtful_chunks: 1,
        ttft_doubt_ms: 30,
      }),
      "lag that is small beside TTFT": inRounds({ loop_lag_p99_ms: 40 }, { ttft: 5000 }),
      "one hiccup in five rounds": inRounds(({ repeat }) => ({ loop_lag_p99_ms: repeat ? 1 : 40 }), {
        repeats: 5,
      }),
    },
  },
  clock_offset: {
    raises: { "a bound of 200 ms": inRounds({ clock_bound_ms: 200 }) },
    spares: { "one of 2 ms": inRounds({ clock_bound_ms: 2 }) },
  },
  rate_unclear: {
    raises: { "long answers": lines({ token_check: "unclear", decode_tok_s: null }) },
    spares: { "one token": lines({ token_check: "unclear", tokens: 1, max_tokens: 1 }) },
  },
  thinking_ignored: {
    raises: {
      "reasoning that was turned off": lines({ thinking: false, reasoning_chars: 200 }),
      "the same, only counted": lines({ thinking: false, reasoning_tokens: 60 }),
      "none where it was turned on": lines({ thinking: true, token_check: "agrees" }),
    },
    spares: {
      "an empty thought": lines({ thinking: false, reasoning_chars: 2 }),
      "reasoning that was left to the server": lines({ reasoning_chars: 200 }),
      "old lines, which cannot show hidden reasoning": lines({ thinking: true }),
    },
  },
  sends_late: {
    raises: {
      "late sending": inRounds({ send_late_p99_ms: 40 }, KERNEL),
      "an idle closed loop": inRounds({ lane_idle_pct: 20 }, KERNEL),
    },
    spares: { "prompt sending": inRounds({ send_late_p99_ms: 2 }, KERNEL) },
  },
  client_paused: {
    raises: {
      "one line": first({ client_paused: true }),
      "a round's line": inRounds(({ repeat }) => ({ client_paused: repeat === 1 })),
    },
    spares: { "no pause": inRounds({ client_paused: false }, { client_paused: false }) },
  },
  host_busy: {
    raises: {
      "that load, in short rounds": inRounds({ host_cores: 2, host_run_queue: 25 }),
      "a load of 25": inRounds(CROWDED),
      "that load beside a hidden server": inRounds({
        ...CROWDED,
        host_other_cores: null,
        host_pressure_pct: null,
      }),
    },
    spares: {
      "a server that fills the cores itself": inRounds({ ...CROWDED, host_other_cores: 0.1 }),
      "a hidden server that does": inRounds({ ...CROWDED, host_other_cores: null, host_run_queue: 1 }),
      "one that does behind a proxy": inRounds({ ...CROWDED, host_run_queue: 0 }),
      "other programs and cores to spare": inRounds({
        ...CROWDED,
        host_cores: 64,
        host_busy_cores: 26,
        host_other_cores: 25,
      }),
    },
  },
  drift: {
    raises: { "a steady fall": speeds([50, 49.2, 48.1, 47.3, 46.2]), "three rounds": speeds([100, 95, 90]) },
    spares: {
      "a fall under 2%": speeds([50, 49.8, 49.6, 49.4, 49.2]),
      noise: speeds([52, 47, 53, 48, 49]),
      "two rounds": speeds([50, 40]),
    },
  },
  cap_not_binding: {
    raises: { "a draw under 97%": onGpu(() => ({ power_w: 290 })) },
    spares: {
      "a draw of 97%": onGpu(() => ({ power_w: 291 })),
      "no cap": onGpu(() => ({ power_w: 200 }), {}),
    },
  },
  cap_changed: {
    raises: {
      "a reset": onGpu((_, { repeat }) =>
        repeat === 2 ? { power_limit_w: 450, enforced_limit_w: 450 } : {},
      ),
      "a lower limiter": onGpu(() => ({ enforced_limit_w: 280, power_w: 280 })),
    },
    spares: {
      rounding: onGpu(() => ({}), { power_cap_w: 300.4 }),
      "unreadable limits": onGpu(() => ({ power_limit_w: null, enforced_limit_w: null })),
    },
  },
  thermal_throttle: {
    raises: { "the thermal bit": onGpu((t) => ({ throttle_reasons: t > 1 ? 0x24 : 0x4 })) },
    spares: { "the power bit": onGpu(() => ({ throttle_reasons: 0x4, temperature_c: 80 })) },
  },
  gpu_idle: {
    raises: {
      "no utilization": onGpu(() => ({ utilization_pct: 0, power_w: 40 }), {}),
      "the idle draw": onGpu(() => ({ utilization_pct: null, power_w: 41 }), {}),
    },
    spares: { "unreadable utilization": onGpu(() => ({ utilization_pct: null })) },
  },
  gpu_shared: {
    raises: { "another process": onGpu(() => ({}), {}, { gpu_other_processes: "python (4242)" }) },
    spares: { none: onGpu(() => ({}), {}, { gpu_other_processes: null }) },
  },
  low_coverage: {
    raises: {
      "a long gap": onGpu((t) => (t > 1 ? { power_w: null } : {})),
      "no samples": inRounds({ gpu_uuids: "GPU-0" }),
    },
    spares: {
      "one lost sample": onGpu((t) => (t < 0.1 ? { power_w: null } : {})),
      "no known GPU": inRounds({ gpu_uuids: null }),
    },
  },
};

for (const [code, { raises, spares }] of Object.entries(CASES)) {
  test.each(Object.entries(raises))(`${code} is raised by: %s`, async (_, input) => {
    const { findings } = await summarize(input());
    expect(findings.map((finding) => finding.code)).toEqual([code]);
    expect(findings[0].message).not.toMatch(/NaN|undefined|null|Infinity/);
  });
  test.each(Object.entries(spares))(`${code} is not raised by: %s`, async (_, input) => {
    expect(await findingCodes(input())).toEqual([]);
  });
}

test("cold_start counts the rounds that have figures to spoil", async () => {
  const firstFails = { each: (_, repeat) => (repeat === 0 ? failure() : {}) };
  const coldUpTo = (last) => inRounds(({ repeat }) => ({ warmup_failed: repeat <= last }), firstFails)();
  expect(await findingCodes(coldUpTo(0))).toEqual(["failures"]);
  expect((await summarize(coldUpTo(1))).findings[1]).toMatchObject({
    code: "cold_start",
    evidence: expect.stringContaining("before 1 of 3 warm rounds, so TTFT"),
    remedy: expect.stringContaining("warmup.jsonl"),
  });
});

test("one cause is told once, with the remedy for its backend", async () => {
  const arms = { "o-1": "ollama", "o-2": "ollama", v: "vllm" };
  const input = Object.entries(arms).flatMap(([arm, backend]) =>
    [1, 4, 8].flatMap((concurrency) => waves({ arm, backend, concurrency, each: inSlots(1) })),
  );
  const { cells, findings } = await summarize(input);
  expect(findings.map((finding) => [finding.cells.length, finding.remedy])).toEqual([
    [4, expect.stringContaining("OLLAMA_NUM_PARALLEL")],
    [2, expect.stringContaining("--max-num-seqs")],
  ]);
  expect(findings[0].evidence).toMatch(/^In 4 cells of o-\{1,2\}.*concurrency=8.*1 of 8/);
  expect(cells.map((cell) => cell.findings.length)).toEqual([0, 1, 1, 0, 1, 1, 0, 1, 1]);
});

test("a queue that grows under a rate is both a want of slots and an overload", async () => {
  expect(await findingCodes(atRate((index) => 20 + 1520 * index)())).toEqual([
    "serial_serving",
    "overloaded",
  ]);
});

test.each([
  ["a process at 98% of a core", { client_cpu_pct: 98 }, {}, /^Set workers to at least 2,/],
  ["the busiest of four at 98%", { client_cpu_pct: 98, workers: 4 }, {}, /^Set workers to at least 8,/],
  ["merged reads at 80%", { client_cpu_pct: 80 }, { ...KERNEL, doubtful_chunks: 5 }, /at least 2,/],
  ["a wave that took 3 times its limit", { send_spread_ms: 290 }, { ...KERNEL, ttft: 100 }, /at least 3,/],
  ["lag in an idle process", { client_cpu_pct: 20, loop_lag_p99_ms: 40 }, {}, /^Give the client a core/],
])("a busy client is told how many workers would help: %s", async (_, roundFields, fields, remedy) => {
  const { findings } = await summarize(inRounds(roundFields, fields)());
  expect(findings.map((finding) => finding.remedy)).toEqual([expect.stringMatching(remedy)]);
});
