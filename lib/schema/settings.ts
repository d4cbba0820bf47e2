import { z } from "zod";
import { simOptionsSchema } from "../simulator/options.js";
import { MAX_CHANNELS, SAMPLE_RATES } from "./speech-fields.js";
import {
  choice,
  command,
  decimal,
  mapping,
  names,
  truth,
  type Value,
  watts,
  whole,
  words,
} from "./values.js";

export const MAX_CELLS = 10_000;
export const MAX_ROUNDS = 1_000_000;
export const MAX_CONCURRENCY = 10_000;
const MAX_TOKENS = 2_000_000;
const WEEK_S = 7 * 24 * 3600;

export const HOOK_NAMES = [
  "before_run",
  "after_run",
  "before_arm",
  "after_arm",
  "before_round",
  "after_round",
] as const;
export type HookName = (typeof HOOK_NAMES)[number];

const scalar = z.union([z.string(), z.number(), z.boolean()]);
const seconds = z.number().positive().max(WEEK_S);
const keyed = <Item extends z.ZodType>(key: RegExp, item: Item) =>
  z.record(z.string().regex(key), item.nullable());
const IDENTIFIER = /^[A-Za-z_]\w*$/;
const hook = command.schema.nullish();

const server = z.strictObject({
  command: command.schema,
  env: keyed(IDENTIFIER, scalar).nullish(),
  stop: command.schema.nullish(),
  ready_timeout_s: seconds.nullish(),
  max_restarts: z.int().min(0).max(100).nullish(),
});
const hooks = z.strictObject({
  ...(Object.fromEntries(HOOK_NAMES.map((name) => [name, hook])) as Record<HookName, typeof hook>),
  timeout_s: seconds.nullish(),
});
const slo = z.strictObject({ ttft_ms: z.number().positive(), decode_tok_s: z.number().positive() }).partial();
const headers = keyed(/^[\w!#$%&'*+.^`|~-]+$/, scalar);
const vars = keyed(IDENTIFIER, z.union([scalar, z.array(scalar.nullable()).min(1)]));

export interface Setting<Schema extends z.ZodType = z.ZodType> extends Value<Schema> {
  help: string;
  /** A list of values makes one arm or cell of each. */
  sweeps: boolean;
}

const one = <Schema extends z.ZodType>(value: Value<Schema>, help: string) => ({
  ...value,
  help,
  sweeps: false as const,
});
const swept = <Schema extends z.ZodType>(value: Value<Schema>, help: string) => ({
  ...value,
  help,
  sweeps: true as const,
});

export const ARM_SETTINGS = {
  arm: one(words, "The arm's name; may hold {setting}"),
  backend: swept(words, "ollama, vllm, llamacpp, sglang, openai, speech or sim"),
  url: one(words, "The server's address (default: the backend's usual port on 127.0.0.1)"),
  model: swept(words, "The model, as the server names it"),
  quantization: swept(words, "A label; Ollama's is filled in or checked"),
  api_key_env: one(words, "The environment variable that holds the API key"),
  headers: one(mapping(headers), "Request headers"),
  endpoint: swept(choice("chat", "completions"), "chat (default) or completions"),
  client: swept(choice("wire", "sdk"), "wire (default), or sdk for the official SDKs"),
  connection: swept(choice("fresh", "reuse"), "fresh (default) or reuse"),
  context_length: swept(whole(16, 2 * MAX_TOKENS), "Ollama's num_ctx (default: what the cells need)"),
  thinking: swept(truth, "true or false (default: the server's choice)"),
  ignore_eos: one(truth, "Generate up to max_tokens, where the server can"),
  temperature: swept(decimal(0, 100), "Sampling temperature (default 0)"),
  seed: one(whole(-1, Number.MAX_SAFE_INTEGER), "The server's sampling seed"),
  voice: swept(words, "Speech: the voice, as the server names it"),
  response_format: swept(words, "Speech: wav (default) or pcm"),
  stream_format: swept(choice("audio", "sse"), "Speech: stream as audio bytes (default), or as sse"),
  sample_rate: one(
    whole(SAMPLE_RATES.min, SAMPLE_RATES.max, "Hz"),
    "Speech: the rate of pcm, if the server does not state it",
  ),
  channels: one(whole(1, MAX_CHANNELS), "Speech: the channels of pcm, likewise (default 1)"),
  extra_body: one(mapping(z.record(z.string(), z.unknown())), "Merged into each request"),
  power_cap_w: swept(watts, "GPU power cap: watts, or a share of the default such as 70%"),
  clock_mhz: swept(whole(1, 10_000, "MHz"), "Lock the GPU's clock"),
  gpu: one(names, "The server's GPUs, by index or UUID"),
  nvidia_smi: one(command, "The nvidia-smi command, run as given"),
  settle_s: one(decimal(0, 3600, "s"), "Wait after a change of cap or clock (default 3)"),
  cooldown_c: one(decimal(1, 150, "°?C"), "Before each round, wait until the GPU is this cool"),
  telemetry_hz: one(decimal(0, 10, "Hz"), "Samples a second (default 10; 0 turns them off)"),
  server: one(mapping(server), "How to start and stop the server"),
  hooks: one(mapping(hooks), "Commands around a run, an arm and a round"),
  sim: one(mapping(simOptionsSchema), "The simulator's options"),
  vars: one(mapping(vars), "Names of your own, to sweep and to fill in"),
};

/** Those that sweep, and `duration_s`, name a cell, in this order. */
export const WORKLOAD_SETTINGS = {
  concurrency: swept(whole(1, MAX_CONCURRENCY), "Streams at once (default 1)"),
  prompt_length: swept(whole(1, MAX_TOKENS), "Prompt tokens, by the server's count (default 1024)"),
  max_tokens: swept(whole(1, MAX_TOKENS), "Output tokens (default 256)"),
  load: swept(choice("wave", "closed", "poisson", "constant"), "wave (default), closed, poisson or constant"),
  rate: swept(decimal(0.001, 10_000, "/s"), "Requests a second, under poisson or constant"),
  duration_s: one(decimal(0.001, WEEK_S, "s"), "How long a round sends"),
  warm_state: swept(choice("warm", "cold"), "warm (default) or cold"),
  stream: swept(truth, "true (default) or false"),
  prefix_cache: swept(choice("defeat", "shared", "reuse"), "defeat (default), shared or reuse"),
  shared_prefix_length: swept(whole(1, MAX_TOKENS), "Tokens common to all prompts, under shared"),
  text_length: swept(choice("short", "medium", "long"), "Speech text: short, medium (default) or long"),
  prompt: one(words, "Your own prompt"),
  prompts_file: one(words, "Your own prompts: text lines, JSONL or ShareGPT"),
  system_prompt: one(words, "A system prompt"),
};

export const RUN_SETTINGS = {
  name: one(words, "The run's name (default: the arms file's)"),
  repeats: one(whole(1, 100_000), "Rounds a cell (default 5)"),
  warmup: one(whole(0, 1000), "Unmeasured rounds before a cell's first (default 1)"),
  probe: one(truth, "Each arm answers one fixed prompt twice (default true)"),
  order: one(choice("shuffled", "listed"), "shuffled (default) or listed"),
  plan_seed: one(whole(0, Number.MAX_SAFE_INTEGER), "Drives order and arrival times (default: random)"),
  timeout_s: one(decimal(0.001, WEEK_S, "s"), "The longest that a stream may take (default 7200)"),
  idle_timeout_s: one(decimal(0.001, WEEK_S, "s"), "The longest that a stream may be silent (default 1800)"),
  slo: one(mapping(slo), "Targets for goodput"),
  record_headers: one(names, "Reply headers to keep"),
  save_audio: one(truth, "Speech: keep each stream's audio in the run's folder"),
};

export const SETTINGS = { ...ARM_SETTINGS, ...WORKLOAD_SETTINGS, ...RUN_SETTINGS };
export type SettingName = keyof typeof SETTINGS;
export const SETTING_NAMES = Object.keys(SETTINGS) as SettingName[];
export const isSettingName = (name: string): name is SettingName => Object.hasOwn(SETTINGS, name);
export const isPlain = (name: SettingName): boolean => SETTINGS[name].expects !== "a mapping";

/** These hold for the whole run, so they stand only at the top of an arms file. */
export const TOP_LEVEL_ONLY: SettingName[] = ["name", "order", "plan_seed", "slo"];

/** One value of each setting, before defaults and templates. */
export type Choices = { [Name in SettingName]?: z.input<(typeof SETTINGS)[Name]["schema"]> | null };

type Written<Name extends SettingName> = (typeof SETTINGS)[Name]["sweeps"] extends true
  ? Choices[Name] | Choices[Name][]
  : Choices[Name];

/** An arms file's content, or one level of it. */
export type ArmsConfig = { [Name in SettingName]?: Written<Name> } & { arms?: ArmsConfig[] };
