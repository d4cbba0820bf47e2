import { z } from "zod";
import { UsageError } from "../util/errors.js";

export const DEFAULT_DECODE_TOK_S = 200;

const FAULTS = [
  "http_error",
  "in_band_error",
  "cut_off",
  "hang",
  "empty",
  "garbage",
  "buffered",
  "no_usage",
  "bad_call",
] as const;

const GPU_FAULTS = [
  "no_rights",
  "unsupported",
  "hang",
  "hang_under_load",
  "driver_reset",
  "thermal",
  "shared",
  "old_driver",
  "no_driver",
  "no_power_reading",
] as const;

const DAY_MS = 86_400_000;
const milliseconds = z.number().min(0).max(DAY_MS);
const speed = z.number().min(0.001);
const count = z.int().min(0);
const positiveCount = z.int().min(1);

function unset<Schema extends z.ZodType>(schema: Schema, description: string) {
  return schema.nullable().default(null).describe(description);
}

export const gpuOptionsSchema = z.strictObject({
  count: positiveCount.max(16).default(1).describe("Number of cards"),
  used: unset(z.array(count).min(1), "Indices of the cards that the server runs on; by default all"),
  curve: unset(z.string().min(1), "CSV of cap_w, narrative_tok_s, draw_w and sm_mhz; by default built in"),
  limit_w: unset(z.number().positive(), "Power limit at the start; by default the curve's highest cap"),
  idle_w: z.number().min(0).default(25).describe("Draw while no stream runs"),
  sensor: unset(
    z.enum(["rtx3090", "rtx4090", "a100", "h100"]),
    "The card whose power sensor it has; by default a perfect one",
  ),
  driver: unset(
    z.string().regex(/^\d+\.[\d.]+$/),
    "The driver's version, on which the power fields depend; by default 595.71.05",
  ),
  fault: unset(z.enum(GPU_FAULTS), "What is wrong with the card or its driver"),
  reset_after_ms: milliseconds.default(1000).describe("How long a setting lasts under driver_reset"),
});

export const simOptionsSchema = z.strictObject({
  ttft_ms: milliseconds.default(20).describe("Fixed wait before the first token, on top of prefill"),
  prefill_tok_s: speed.default(20_000).describe("Prompt tokens read a second"),
  // Null, not 200, so that parsed options still tell whether a GPU curve's own speeds apply.
  decode_tok_s: unset(
    speed,
    `Each stream's tokens a second; by default ${DEFAULT_DECODE_TOK_S}, or a GPU curve's own speed`,
  ),
  batch_slowdown: z
    .number()
    .min(0)
    .default(0)
    .describe("Share of a token's time that each further running stream adds"),
  slots: unset(positiveCount, "Streams served at once, while the rest queue; by default unlimited"),
  batch_tokens: unset(
    positiveCount,
    "Tokens a step, which turns on continuous batching with chunked prefill; by default each stream has its own pace",
  ),
  kv_tokens: unset(
    positiveCount,
    "Tokens that the KV cache holds, beyond which streams wait or are preempted; it turns on batching too",
  ),
  start_spread: z
    .number()
    .min(0)
    .max(1)
    .default(0)
    .describe("How much speed differs from one start to the next: the deviation of its logarithm"),
  max_queue: unset(count, "Requests that may wait for a slot, beyond which come 503s; by default unlimited"),
  prefix_cache: z.boolean().default(true).describe("Skip the prefill of a prompt's start, if seen before"),
  cache_prompts: unset(
    positiveCount,
    "Prompts that the prefix cache holds, beyond which it evicts the oldest; by default very many",
  ),
  load_ms: milliseconds.default(0).describe("Time to load a model"),
  start_ms: milliseconds.default(0).describe("Time before the server listens"),
  context_length: positiveCount
    .max(2 ** 21)
    .default(131_072)
    .describe("The model's context, in tokens"),
  models: unset(
    z.array(z.string().min(1)).min(1),
    'Model names; by default any is accepted and "sim" is listed',
  ),
  quantization: unset(
    z.string().min(1),
    "Quantization that the Ollama routes report; by default read from the model's name",
  ),
  reasoning_tokens: count
    .default(0)
    .describe("Tokens of reasoning before the answer, unless thinking is off"),
  stop_after: unset(
    positiveCount,
    "Answer tokens after which the model stops by itself, unless ignore_eos is set",
  ),
  stop_spread: z
    .number()
    .min(0)
    .max(4)
    .default(0)
    .describe("How much that length differs from prompt to prompt: the deviation of its logarithm"),
  divergence: z
    .number()
    .min(0)
    .max(1)
    .default(0)
    .describe("Share of prompts after which its logprobs swap the two likeliest tokens, each a KL of 0.173"),
  tokens_per_chunk: positiveCount.default(1).describe("Tokens in each streamed event"),
  held_calls: z
    .boolean()
    .default(false)
    .describe("Hold a tool call until it is whole, as the Ollama routes always do"),
  fault: unset(
    z.enum(FAULTS),
    "How requests go wrong; in_band_error, cut_off, hang and garbage send half the tokens first",
  ),
  fault_rate: z.number().min(0).max(1).default(1).describe("Share of requests that get the fault"),
  fault_after: count.default(0).describe("Requests that are spared before faults begin"),
  seed: z.int().default(0).describe("Decides which requests get the fault"),
  crash_after: unset(count, "Requests accepted before the next one kills the server"),
  log: unset(z.string().min(1), "JSONL file to which each request's true times are appended"),
  gpu: gpuOptionsSchema.prefault({}).describe("The simulated GPU"),
});

export type SimOptions = z.output<typeof simOptionsSchema>;
export type SimOptionsInput = z.input<typeof simOptionsSchema>;
export type GpuOptions = SimOptions["gpu"];
export type Fault = (typeof FAULTS)[number];

export function parseOptions<Schema extends z.ZodType>(schema: Schema, input: unknown): z.output<Schema> {
  const result = schema.safeParse(input);
  if (result.success) return result.data;
  throw new UsageError(`Bad simulator options:\n${z.prettifyError(result.error)}`);
}
