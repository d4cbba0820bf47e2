import { join } from "node:path";
import { gapsOf } from "./errors.js";
import { built, readJsonLines, script } from "./files.js";

/** `{a: 1, b: true, c: undefined}` as `--a 1 --b`. */
export const flags = (options) =>
  Object.entries(options)
    .filter(([, value]) => value !== undefined)
    .flatMap(([name, value]) => (value === true ? [`--${name}`] : [`--${name}`, String(value)]));

/** streambench as a client for `measure`. `settings` are further flags, such as `{client: "sdk"}`. */
export const streambenchClient = (settings = {}, name = "streambench") => ({
  name,
  role: "ours",
  hasTls: true,
  command: (job) => [
    ...built("bin/streambench.js"),
    "run",
    ...flags({
      backend: "vllm",
      url: job.url,
      model: job.model,
      concurrency: job.streams,
      "prompt-length": job.promptTokens,
      "max-tokens": job.maxTokens,
      repeats: job.waves,
      "no-report": true,
      out: join(job.folder, "run"),
      ...settings,
    }),
  ],
  read: (job) => {
    const chunks = readJsonLines(job.folder, "run/chunks.jsonl");
    const times = new Map(chunks.map((line) => [line.round_id + line.stream_index, line.t_ms]));
    return readJsonLines(job.folder, "run/streams.jsonl")
      .filter(({ ok }) => ok)
      .map((line) => ({ ...line, gaps_ms: gapsOf(times.get(line.round_id + line.stream_index)) }));
  },
  ownFigures: (job) => {
    const { loop_lag_p99_ms, loop_lag_max_ms, send_late_p99_ms } = readJsonLines(
      job.folder,
      "run/rounds.jsonl",
    ).at(-1);
    return { loop_lag_p99_ms, loop_lag_max_ms, send_late_p99_ms };
  },
});

/** Bare sockets: the least error that a Node client can have. */
export const floorClient = () => ({
  name: "bare-socket floor",
  role: "floor",
  hasTls: true,
  command: (job) => [
    ...script(new URL("../floor.ts", import.meta.url)),
    ...[job.url, job.streams, job.maxTokens, job.waves + 1, job.promptTokens].map(String),
  ],
  read: (job) =>
    readJsonLines(job.folder, "client.out")
      .filter(({ wave, ok }) => wave > 0 && ok)
      .map(({ id, t_send, t_first_token, t_last_token, tokens }) => ({
        id,
        t_first_token,
        ttft_ms: 1000 * (t_first_token - t_send),
        decode_tok_s: (tokens - 1) / (t_last_token - t_first_token),
        completion_tokens: tokens,
      })),
});
