import { Batch } from "../../lib/simulator/batch.js";
import { normal } from "../../lib/util/random.js";
import { arrivals } from "../../lib/workload/arrivals.js";

// Results from the simulator's batching model, worked out without waiting. The truth is whatever went in.

const SERVER = {
  ttft_ms: 10,
  decode_tok_s: 100,
  prefill_tok_s: 10_000,
  batch_slowdown: 0.04,
  batch_tokens: 1024,
  kv_tokens: null,
  slots: 64,
  pace: 1,
};
const WORK = { prompt: 256, tokens: 96, spread: 0 };

const TIMES = new WeakMap();

/** Serves requests that are due at `times`. `next(t)` says whether one that ends at `t` is replaced. */
function serve(options, random, times, next = () => false) {
  const server = { ...SERVER, ...WORK, ...options };
  const batch = new Batch(server);
  const streams = [];
  let [t, entered] = [0, 0];
  function send(at) {
    const tokens = Math.max(2, Math.round(server.tokens * Math.exp(server.spread * normal(random))));
    const stream = {
      at,
      times: [],
      promptTokens: server.promptAt?.(at) ?? server.prompt,
      outputTokens: tokens,
      onStart: () => 0,
    };
    stream.onPreempted = () => {};
    stream.onToken = () => {
      if (stream.times.push(t) < tokens) return;
      batch.remove(stream);
      if (next(t)) send(t + 0.001);
    };
    streams.push(stream);
  }
  for (const at of times) send(at);
  const dueAt = () => (streams[entered]?.at ?? Number.POSITIVE_INFINITY) + server.ttft_ms / 1000;
  for (;;) {
    while (dueAt() <= t) batch.add(streams[entered++]);
    const step = batch.step(server.decode_tok_s, server.pace);
    if (!step && entered === streams.length) return streams;
    t = step ? t + step.seconds : dueAt();
    step?.finish();
  }
}

function roundOf(server, { load, concurrency, rate, duration_s }, random, schedule) {
  if (load === "trace") return serve(server, random, schedule);
  if (rate) return serve(server, random, [...arrivals(load, rate, duration_s, schedule)]);
  return serve(server, random, new Array(concurrency).fill(0), (t) => load === "closed" && t < duration_s);
}

/**
 * A cell's lines. `noise` is how much the speed differs from round to round, and `schedule(repeat)` draws the
 * arrivals, or lists those of a trace.
 */
export function batchedCell(
  random,
  { server = {}, repeats = 5, firstRepeat = 0, noise = 0, at = 0, schedule, ...fields },
) {
  const {
    arm = "a",
    run_id = "run-1",
    load = "wave",
    concurrency = null,
    rate = null,
    duration_s = null,
  } = fields;
  const { power_cap_w = null, backend = "vllm" } = fields;
  const { pace = 1 } = server;
  const cell = `${load} ${concurrency ?? rate}`;
  return Array.from({ length: repeats }, (_, count) => {
    const repeat = firstRepeat + count;
    const own = { ...server, pace: pace * Math.exp(noise * normal(random)) };
    const [origin, round_id] = [at + 10_000 * repeat, `${run_id} ${arm} ${cell} ${repeat}`];
    const streams = roundOf(
      own,
      { load, concurrency, rate, duration_s },
      random,
      schedule?.(repeat) ?? random,
    );
    // One plain literal, as the experiments make millions of these.
    return streams.map(({ at: sent, times, promptTokens }, stream_index) => {
      let longest = 0;
      for (let index = 1; index < times.length; index++)
        longest = Math.max(longest, times[index] - times[index - 1]);
      const [first, last, tokens] = [times[0], times.at(-1), times.length];
      const line = {
        ok: true,
        arm,
        concurrency,
        stream_index,
        repeat,
        t_send: origin + sent,
        t_first_token: origin + first,
        t_last_token: origin + last,
        prompt_tokens: promptTokens,
        completion_tokens: tokens,
        chunks: tokens,
        finish_reason: "length",
        text_chars: 4 * tokens,
        ttft_ms: 1000 * (first - sent),
        decode_tok_s: (tokens - 1) / (last - first),
        total_s: last - sent,
        run_id,
        round_id,
        cell,
        simulated: true,
        backend,
        power_cap_w,
        prompt_length: promptTokens,
        load,
        rate,
        duration_s,
        t_scheduled: concurrency ? null : origin + sent,
        itl_p50_ms: (1000 * (last - first)) / (tokens - 1),
        itl_max_ms: 1000 * longest,
      };
      TIMES.set(line, times);
      return line;
    });
  }).flat();
}

/** The requests a second that the server sustains with all its slots full. */
export function capacityOf(server, random) {
  const lanes = 2 * (server.slots ?? SERVER.slots);
  const ends = serve(server, random, new Array(lanes).fill(0), (t) => t < 600).map(({ times }) =>
    times.at(-1),
  );
  return ends.filter((end) => end > 100 && end <= 600).length / 500;
}

/** The lines of chunks.jsonl for these streams. */
export const chunkLines = (lines) =>
  lines.map((line) => {
    const [{ run_id, round_id, stream_index, ttft_ms }, times] = [line, TIMES.get(line)];
    return {
      run_id,
      round_id,
      stream_index,
      t_ms: times.map((t) => ttft_ms + 1000 * (t - times[0])),
      tokens: null,
    };
  });
