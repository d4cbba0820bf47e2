import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { summarize } from "../../lib/api/summarize.js";
import { coreFields } from "../../lib/schema/stream-line.js";
import { normal } from "../../lib/util/random.js";
import { sha256 } from "../../lib/util/text.js";
import { tempFolder } from "./cli.js";

// Made-up results whose true figures are known. Unless told otherwise they are those of a healthy run.

const SETTINGS = {
  backend: "ollama",
  model: "mistral",
  quantization: "q4_K_M",
  endpoint: "chat",
  client: "wire",
  connection: "fresh",
  context_length: 4096,
  thinking: null,
  temperature: 0,
  power_cap_w: null,
  clock_mhz: null,
  prompt_length: 1024,
  max_tokens: 101,
  load: "wave",
  rate: null,
  duration_s: null,
  warm_state: "warm",
  stream: true,
  prefix_cache: "defeat",
  shared_prefix_length: null,
  text_length: null,
};
const CELL_NAMES = ["concurrency", "prompt_length", "max_tokens", "load", "rate", "duration_s", "warm_state"];
let serial = 0;

/** A stream sent at `at` that waits `ttft` ms and then decodes at `speed` tok/s. */
export function streamLine({ at = 1000, ttft = 100, speed = 50, tokens = 101, ...fields } = {}) {
  const first = at + ttft / 1000;
  const last = first + (tokens - 1) / speed;
  const line = {
    ok: true,
    arm: "a",
    concurrency: 1,
    stream_index: 0,
    repeat: 0,
    t_send: at,
    t_first_token: first,
    t_last_token: last,
    prompt_tokens: 1024,
    completion_tokens: tokens,
    chunks: tokens,
    finish_reason: "length",
    text_sha256: sha256(`text ${++serial}`),
    text_chars: 4 * tokens,
    error: null,
    reasoning_chunks: 0,
    reasoning_chars: 0,
    ttft_ms: ttft,
    decode_tok_s: tokens > 1 ? speed : null,
    total_s: last - at,
    schema: 1,
    run_id: "run-1",
    launch_id: "launch-1",
    round_id: null,
    round_size: null,
    wave: 0,
    host: "box",
    simulated: false,
    cell: null,
    purpose: "measured",
    ...SETTINGS,
    sent_at: "2026-01-01T00:00:00.000Z",
    t_scheduled: null,
    t_first_answer: first,
    t_end: last + 0.001,
    connect_ms: 0.1,
    ttfa_ms: ttft,
    itl_p50_ms: 1000 / speed,
    itl_p99_ms: 1100 / speed,
    itl_max_ms: 1200 / speed,
    reads: tokens,
    token_source: "usage",
    first_read_tokens: 1,
    cached_tokens: null,
    prompt_sha256: sha256(`prompt ${serial}`),
    served_model: "mistral",
    http_status: 200,
    server_load_ms: 4,
    server_prefill_ms: 0.8 * ttft,
    server_decode_ms: 1000 * (last - first),
    error_kind: null,
    ...fields,
  };
  line.cell ??= CELL_NAMES.flatMap((name) => (line[name] === null ? [] : `${name}=${line[name]}`)).join();
  line.round_id ??= `round-${sha256(`${line.arm} ${line.cell} ${line.repeat}`).slice(0, 12)}`;
  if (line.load === "wave") line.round_size ??= line.concurrency;
  return line;
}

/** The fields of a stream that failed. */
export const failure = (error_kind = "server", error = "out of memory") => ({
  ok: false,
  error_kind,
  error,
  ttft_ms: null,
  decode_tok_s: null,
  total_s: null,
});

/** `repeats` waves, 100 s apart. `each(index, repeat)` gives the fields of one stream. */
export function waves({ repeats = 3, concurrency = 4, at = 1000, each = () => ({}), ...fields } = {}) {
  return Array.from({ length: repeats * concurrency }, (_, count) => {
    const [repeat, index] = [Math.floor(count / concurrency), count % concurrency];
    const own = { concurrency, repeat, stream_index: index, at: at + 100 * repeat };
    return streamLine({ ...own, ...fields, ...each(index, repeat) });
  });
}

/** Lines as the oldest files have them. */
export const bare = (lines) =>
  lines.map((line) => Object.fromEntries(Object.keys(coreFields).map((name) => [name, line[name]])));

/** The lines of rounds.jsonl that commit these streams. */
export function roundLines(lines, fieldsOf = () => ({})) {
  const rounds = new Map();
  for (const line of lines) rounds.set(line.round_id, [...(rounds.get(line.round_id) ?? []), line]);
  return [...rounds.values()].map((own) => {
    const { run_id, launch_id, round_id, arm, cell, repeat } = own[0];
    return {
      ...{ schema: 1, run_id, launch_id, round_id, arm, cell, repeat, streams: own.length },
      t_start: Math.min(...own.map((line) => line.t_send)),
      t_end: Math.max(...own.map((line) => line.t_last_token ?? line.t_end)),
      loop_lag_p99_ms: 1,
      client_cpu_pct: 5,
      send_spread_ms: 0.5,
      ...fieldsOf(own[0]),
    };
  });
}

/** Samples at 10 Hz through each round, and a second of idle ones before it. `fieldsAt(seconds, round)` sets their values. */
export function gpuSamples(rounds, fieldsAt = () => ({})) {
  return rounds.flatMap((round) =>
    round.gpu_uuids.split(",").flatMap((gpu_uuid) => {
      const common = { schema: 1, launch_id: round.launch_id, kind: "gpu", gpu_uuid, interval_ms: 100 };
      const limits = {
        power_limit_w: 300,
        enforced_limit_w: 300,
        throttle_reasons: 4,
        memory_used_mib: 5000,
      };
      const busy = { ...limits, idle: false, power_w: 299, utilization_pct: 95, temperature_c: 60 };
      const times = (count) => Array.from({ length: count }, (_, index) => 0.05 + index / 10);
      return [
        ...times(10).map((t) => ({ ...common, t: round.t_start - 1 + t, idle: true, power_w: 40 })),
        ...times(Math.round(10 * (round.t_end - round.t_start))).map((t) => ({
          ...common,
          t: round.t_start + t,
          ...busy,
          ...fieldsAt(t, round, gpu_uuid),
        })),
      ];
    }),
  );
}

export function runFile(fields = {}) {
  const counts = { arms: 1, cells: 1, rounds: 3, streams: 12 };
  return {
    ...{ schema: 1, run_id: "run-1", name: "test", status: "complete", plan_seed: 1, order: "shuffled" },
    ...{
      shard: null,
      slo: null,
      config_sha256: "",
      arms: [],
      launches: [],
      events: [],
      not_run: [],
      files: {},
    },
    planned: counts,
    actual: { ...counts, ok: 12, failed: 0 },
    ...fields,
  };
}

export const jsonl = (lines) => lines.map((line) => `${JSON.stringify(line)}\n`).join("");

export function writeFile(content, name = "results.jsonl") {
  const path = join(tempFolder(), name);
  writeFileSync(path, Array.isArray(content) ? jsonl(content) : content);
  return path;
}

/** Writes a run's folder. Every round is committed unless `rounds` says otherwise. */
export function writeRun({ run, ...files }, folder = tempFolder()) {
  mkdirSync(folder, { recursive: true });
  for (const [name, lines] of Object.entries({ rounds: roundLines(files.streams), ...files })) {
    writeFileSync(join(folder, `${name}.jsonl`), jsonl(lines));
  }
  if (run) writeFileSync(join(folder, "run.json"), JSON.stringify(run, null, 2));
  return folder;
}

/** A run's folder with telemetry from one GPU. */
export function writePoweredRun(streams, fieldsAt = () => ({}), roundFields = {}, everywhere = {}) {
  const rounds = roundLines(streams, () => ({ gpu_uuids: "GPU-0", ...roundFields }));
  return writeRun({
    streams,
    rounds,
    telemetry: gpuSamples(rounds, fieldsAt).map((sample) => ({ ...sample, ...everywhere })),
  });
}

export const firstCell = async (input, options) => (await summarize(input, options)).cells[0];
export const findingCodes = async (input) => (await summarize(input)).findings.map(({ code }) => code);

export const gaussian = (random) => () => normal(random);

/** An arm as run.json has it. */
export function armRecord(arm, server = {}, settings = {}) {
  const unknown = [
    "url",
    "machine",
    "version",
    "model",
    "model_digest",
    "quantization",
    "context_length",
    "slots",
  ];
  const blank = { ...Object.fromEntries(unknown.map((name) => [name, null])), gpus: [] };
  return { arm, settings, fingerprints: {}, cells: [], server: { ...blank, ...server } };
}
