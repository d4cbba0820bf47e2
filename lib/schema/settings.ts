import { basename } from "node:path";
import { z } from "zod";
import { simOptionsSchema } from "../simulator/options.js";
import { canonicalJson, isRecord } from "../util/text.js";
import { fidelityValue } from "./fidelity.js";
import { flag, float, integer, text } from "./fields.js";
import { MAX_TOKENS, outputLengths, pauses, promptLengths } from "./lengths.js";
import { searchValue } from "./search.js";
import { defaultText, inGroup, one, type Setting, swept } from "./setting.js";
import { choice, command, decimal, mapping, names, share, truth, watts, whole, words } from "./values.js";

export const MAX_CELLS = 10_000;
export const MAX_ROUNDS = 1_000_000;
/** The streams that one process may have open. */
export const MAX_CONCURRENCY = 10_000;
export const MAX_WORKERS = 64;
export const SAMPLE_RATES = { min: 1000, max: 768_000 };
export const MAX_CHANNELS = 64;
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
const meter = z.strictObject({
  command: command.schema,
  unit: z.enum(["w", "j"]).nullish(),
  lag_s: z.number().min(0).max(60).nullish(),
  scope: z.string().regex(/\S/).max(40).nullish(),
  scale: z.number().positive().nullish(),
  wrap: z.number().positive().nullish(),
});
const capCommands = z.strictObject({ set: command.schema, get: command.schema });
const limit = z.number().positive();
export const slo = z
  .strictObject({ ttft_ms: limit, decode_tok_s: limit, total_s: limit, itl_ms: limit })
  .partial();
export const price = z.strictObject({ per_hour: limit, per_kwh: limit }).partial();
export type Price = z.infer<typeof price>;
const headers = keyed(/^[\w!#$%&'*+.^`|~-]+$/, scalar);
const vars = keyed(IDENTIFIER, z.union([scalar, z.array(scalar.nullable()).min(1)]));

const level = choice("low", "medium", "high");
const thinking = {
  schema: z.union([truth.schema, level.schema]),
  expects: "true, false, low, medium or high",
  coerce: (written: unknown): unknown => truth.coerce(level.coerce(written)),
};

const count = whole(1, 10_000);
const turns = {
  schema: z.union([count.schema, z.literal("all")]),
  expects: `all, or ${count.expects}`,
  coerce: (written: unknown): unknown => level.coerce(count.coerce(written)),
};

const workerCount = whole(1, MAX_WORKERS);
// With a letter, so that a list of numbers is not taken for commands.
const launcher = z.union([z.string().regex(/[a-z]/i), command.schema.options[1]]);
const workers = {
  schema: z.union([
    workerCount.schema,
    z.strictObject({ count: workerCount.schema, command: launcher }),
    z.array(launcher).min(1).max(MAX_WORKERS),
  ]),
  expects: `${workerCount.expects}, {count, command}, or a list of launchers such as ssh a`,
  coerce(written: unknown): unknown {
    if (isRecord(written)) return { ...written, count: workerCount.coerce(written.count) };
    const value = workerCount.coerce(written);
    return typeof value === "string" && /[a-z]/i.test(value) ? [value] : value;
  },
};

const pageOrTruth = {
  schema: z.union([z.boolean(), z.string().regex(/^https?:\/\/[^\s/]+\/\S+$/)]),
  expects: "true, false, or a page's URL, such as http://127.0.0.1:8000/metrics",
  coerce: truth.coerce,
};

type Resolving = Record<string, unknown>;
const isTrace = ({ load }: Resolving): boolean => load === "trace";
const hasSessions = ({ sessions_file }: Resolving): boolean => sessions_file !== null;
const isReplay = (cell: Resolving): boolean => isTrace(cell) || hasSessions(cell);
const hasTurns = ({ turns }: Resolving): boolean => turns !== null;
const isPaced = ({ load }: Resolving): boolean => load === "poisson" || load === "constant";
const isGenerated = (cell: Resolving): boolean =>
  cell.prompt === null && cell.prompts_file === null && !isReplay(cell);
const notInTrace = (cell: Resolving): boolean => !isTrace(cell);

const ARM = inGroup("arm", {
  arm: one(words, "The arm's name; may hold {setting}", {
    otherwise: "from its settings",
    asWritten: true,
    keeps: ["warm-up", "turns"],
  }),
  backend: swept(words, "The kind of server", {
    inName: [1],
    field: text("The kind of server"),
    invalidates: ["sizing"],
  }),
  url: one(words, "The server's address: its root, its API's base or a whole endpoint", {
    otherwise: "the backend's usual port on 127.0.0.1",
    invalidates: ["server", "sizing"],
  }),
  model: swept(words, "The model, as the server names it; Ollama needs it", {
    otherwise: "the server's, if it has just one",
    asWritten: true,
    inName: [3, (model: string) => (/^[./~]/.test(model) ? basename(model) : model)],
    field: text("The model that was asked for").nullable(),
    invalidates: ["model", "sizing"],
  }),
  quantization: swept(words, "A label; Ollama's is filled in or checked", {
    asWritten: true,
    inName: [2],
    field: text("As given, or as Ollama reports it").nullable(),
  }),
  api_key_env: one(words, "The environment variable that holds the API key", { keeps: ["resume"] }),
  headers: one(mapping(headers), "Further request headers", { mergesByKey: true }),
  endpoint: swept(
    choice("chat", "completions", "responses", "messages"),
    "The API; completions skips the chat template",
    {
      default: "chat",
      otherwise: "the one that url ends in, or chat",
      only: "text",
      inName: [9],
      field: text("chat, completions, responses or messages").nullable(),
      invalidates: ["sizing"],
    },
  ),
  client: swept(choice("wire", "sdk"), "Our own client, or the official SDKs", {
    default: "wire",
    inName: [10],
    field: text("wire or sdk"),
  }),
  connection: swept(choice("fresh", "reuse"), "A stream's connection", {
    default: "fresh",
    inName: [11],
    field: text("fresh or reuse"),
  }),
  context_length: swept(whole(16, 2 * MAX_TOKENS), "Ollama's num_ctx; elsewhere only a label", {
    otherwise: "what the cells need",
    only: "text",
    inName: [12, (length: number) => `ctx${length}`],
    field: integer("The context that was asked for").nullable(),
    invalidates: ["model"],
  }),
  thinking: swept(thinking, "Whether the model reasons first: true, false, low, medium or high", {
    otherwise: "the server's choice",
    only: "text",
    inName: [13, (thinks: boolean) => (thinks ? "think" : "nothink")],
    field: flag("null leaves it to the server").nullable(),
    invalidates: ["sizing"],
  }),
  ignore_eos: one(truth, "Generate up to max_tokens, where the server can", {
    otherwise: "true, but for thinking, a grammar or tools",
    only: "text",
  }),
  temperature: swept(decimal(0, 100), "Sampling temperature; null leaves it to the server", {
    default: 0,
    only: "text",
    inName: [14, (temperature: number) => `t${temperature}`],
    field: float("Sampling temperature").nullable(),
  }),
  seed: one(whole(-1, Number.MAX_SAFE_INTEGER), "The server's sampling seed", { only: "text" }),
  voice: swept(words, "The voice, as the server names it", {
    only: "speech",
    inName: [4],
    field: text("The voice that was asked for").nullable(),
  }),
  response_format: swept(words, "wav or pcm", {
    default: "wav",
    only: "speech",
    inName: [5],
    field: text("wav or pcm").nullable(),
  }),
  stream_format: swept(choice("audio", "sse"), "Stream as audio bytes, or as events", {
    default: "audio",
    only: "speech",
    inName: [6],
    field: text("audio or sse: how a stream is asked for").nullable(),
  }),
  sample_rate: one(whole(SAMPLE_RATES.min, SAMPLE_RATES.max, "Hz"), "The rate of pcm", {
    otherwise: "the server's word",
    only: "speech",
  }),
  channels: one(whole(1, MAX_CHANNELS), "The channels of pcm", {
    otherwise: "the server's word, or 1",
    only: "speech",
  }),
  extra_body: one(mapping(z.record(z.string(), z.unknown())), "Merged into each request", {
    default: {},
    mergesByKey: true,
    invalidates: ["sizing"],
  }),
  power_cap_w: swept(watts, "GPU power cap: watts, a share of the default such as 70%, or auto for five", {
    inName: [7, (cap: number | string) => (typeof cap === "number" ? `${cap}W` : cap.replace("%", "pct"))],
    field: float("The proven power cap in watts; null when none was asked for").nullable(),
    keeps: ["warm-up", "turns"],
  }),
  clock_mhz: swept(whole(1, 10_000, "MHz"), "Lock the GPU's clock", {
    inName: [8, (clock: number) => `${clock}MHz`],
    field: integer("The locked GPU clock").nullable(),
    keeps: ["warm-up", "turns"],
  }),
  gpu: one(names, "The server's GPUs, by index or UUID", { invalidates: ["server"] }),
  hardware: one(words, "What the server runs on, where that cannot be seen from here; a label", {
    asWritten: true,
    keeps: ["warm-up", "resume", "turns"],
  }),
  nvidia_smi: one(command, "The nvidia-smi command, run as given", { notExported: true }),
  settle_s: one(decimal(0, 3600, "s"), "Wait after a change of cap or clock", { default: 3 }),
  cooldown_c: one(decimal(1, 150, "°?C"), "Before each round, wait until the GPU is this cool"),
  telemetry_hz: one(decimal(0, 10, "Hz"), "Samples a second; 0 turns them off", { default: 10 }),
  server: one(mapping(server), "How to start and stop the server", {
    invalidates: ["server", "sizing"],
    patience: ["ready_timeout_s", "max_restarts"],
  }),
  hooks: one(mapping(hooks), "Commands around a run, an arm and a round", {
    mergesByKey: true,
    patience: ["timeout_s"],
  }),
  sim: one(mapping(simOptionsSchema), "The simulator's options", {
    mergesByKey: true,
    invalidates: ["server"],
  }),
  vars: one(mapping(vars), "Names of your own, to sweep and to fill in", { mergesByKey: true }),
  stamps: one(
    choice("auto", "kernel", "user"),
    "Whose times a stream gets; auto takes the kernel's where it can",
    {
      default: "auto",
      keeps: ["warm-up", "resume", "turns"],
    },
  ),
  thinking_level: swept(level, "How hard the model reasons", {
    otherwise: "what thinking says",
    only: "text",
    inName: [13.5],
    field: text("low, medium or high; null unless a level was asked for").nullable(),
    invalidates: ["sizing"],
  }),
  meter: one(mapping(meter), "A command that prints watts or joules, to take energy from"),
  cap_commands: one(mapping(capCommands), "Commands that set a cap and read it back, in place of nvidia-smi"),
  api_path: one(words, "What stands between url and /chat/completions; / for nothing", {
    otherwise: "/v1, unless url has its own",
    keeps: ["resume"],
  }),
  server_metrics: one(
    pageOrTruth,
    "Read the server's metrics page, where its backend has one; or the page's URL",
    { default: true, notExported: true, keeps: ["warm-up", "resume", "turns"] },
  ),
  tokenizer: one(
    words,
    "What counts tokens: a tokenizer.json, its folder, or a Hugging Face model to download it from",
    {
      otherwise: "the server's own",
      only: "text",
      asWritten: true,
      isPath: "or name",
      invalidates: ["sizing"],
    },
  ),
  server_host: one(
    command,
    "The launcher that reaches the server's machine, such as ssh box; caps, telemetry and server run there",
    { notExported: true, invalidates: ["server"], keeps: ["resume"] },
  ),
  gpu_count: one(whole(0, 100_000), "How many cards the server has, where they cannot be seen from here", {
    keeps: ["warm-up", "resume", "turns"],
  }),
  price: one(mapping(price), "per_hour, of one card or of a machine without any; per_kwh; or both", {
    keeps: ["warm-up", "resume", "turns"],
  }),
});

// Stored cell keys name these in this order, so a new one goes last.
const WORKLOAD = inGroup("workload", {
  concurrency: swept(whole(1, MAX_CONCURRENCY * MAX_WORKERS), "Streams at once, or with turns, sessions", {
    default: 1,
    alwaysInKey: true,
    appliesIf: (cell: Resolving) => !isPaced(cell) && !isTrace(cell),
    keeps: ["request"],
  }),
  prompt_length: swept(
    promptLengths,
    "Prompt tokens by the server's count, chat template included: a number, 200..4000, or {mean, stdev}",
    {
      default: 1024,
      alwaysInKey: true,
      only: "text",
      appliesIf: isGenerated,
      field: integer(
        "This stream's target tokens, on top of context_tokens; null for the user's own prompt",
      ).nullable(),
    },
  ),
  max_tokens: swept(outputLengths, "The output limit: in the same forms, or file for each record's own", {
    default: 256,
    alwaysInKey: true,
    only: "text",
    field: integer("This stream's output limit").nullable(),
  }),
  load: swept(choice("wave", "closed", "poisson", "constant", "trace"), "The load's shape", {
    default: "wave",
    otherwise: "wave, or closed for a sessions_file",
    alwaysInKey: true,
    field: text("wave, closed, poisson, constant or trace"),
    keeps: ["request"],
  }),
  rate: swept(
    decimal(0.001, 10_000, "/s"),
    "Requests, or with turns sessions, a second; under poisson or constant",
    {
      appliesIf: isPaced,
      field: float("Requests a second").nullable(),
      keeps: ["request"],
    },
  ),
  duration_s: one(decimal(0.001, WEEK_S, "s"), "How long a round sends", {
    field: float("How long a round sends").nullable(),
    keeps: ["request"],
  }),
  warm_state: swept(choice("warm", "cold"), "The server at a round's start", {
    default: "warm",
    alwaysInKey: true,
    field: text("warm or cold"),
    keeps: ["request"],
  }),
  stream: swept(truth, "Ask for a stream; false gives only total_s", {
    default: true,
    alwaysInKey: true,
    field: flag("The reply was asked for as a stream"),
  }),
  prefix_cache: swept(choice("defeat", "shared", "reuse"), "What prompts do to the server's cache", {
    default: "defeat",
    otherwise: "defeat, or shared with a shared_prefix_length",
    alwaysInKey: true,
    appliesIf: notInTrace,
    only: "text",
    field: text("defeat, shared or reuse").nullable(),
    invalidates: ["sizing"],
  }),
  shared_prefix_length: swept(whole(1, MAX_TOKENS), "Tokens common to all prompts, under shared", {
    only: "text",
    appliesIf: (cell: Resolving) => cell.prefix_cache === "shared",
    field: integer("Tokens common to all prompts").nullable(),
    invalidates: ["sizing"],
  }),
  text_length: swept(choice("short", "medium", "long"), "The built-in text", {
    default: "medium",
    alwaysInKey: true,
    only: "speech",
    appliesIf: isGenerated,
    field: text("Which built-in speech text").nullable(),
  }),
  reply_cache: swept(
    choice("defeat", "reuse"),
    "For a server that caches replies: number each sentence, or send the texts all the same",
    {
      only: "speech",
      field: text("defeat or reuse; only in a run that sets it").nullable(),
      fieldIfSet: true,
      invalidates: ["sizing"],
    },
  ),
  prompt: one(words, "Your own prompt", { asWritten: true, notExported: true }),
  prompts_file: one(words, "Your own prompts: text lines, JSON, JSONL, CSV or TSV", { isPath: true }),
  system_prompt: one(words, "A system prompt", {
    only: "text",
    asWritten: true,
    notExported: true,
    invalidates: ["sizing"],
  }),
  turns: swept(turns, "Turns a session, or all for a file's own", {
    otherwise: "one request",
    only: "text",
    appliesIf: notInTrace,
    field: integer("This session's turns; null outside conversations").nullable(),
  }),
  think_time_s: swept(pauses(WEEK_S), "The pause before each later turn: seconds, or a range such as 1..5", {
    default: 0,
    only: "text",
    appliesIf: hasTurns,
    field: float(
      "The pause before each later turn; where pauses vary, the one before this stream",
    ).nullable(),
    keeps: ["request"],
  }),
  history: swept(choice("live", "recorded"), "The replies that later turns carry", {
    default: "live",
    only: "text",
    appliesIf: hasTurns,
    field: text("live or recorded").nullable(),
  }),
  context_depth: swept(
    whole(0, MAX_TOKENS),
    "Tokens put in the cache, untimed, before each stream's prompt",
    {
      only: "text",
      appliesIf: notInTrace,
      field: integer("Tokens that were put in the cache before the stream").nullable(),
    },
  ),
  trace_file: one(words, "The arrivals and lengths that load: trace replays", {
    only: "text",
    appliesIf: isTrace,
    isPath: true,
  }),
  speedup: swept(
    decimal(0.001, 1_000_000, "x"),
    "How many times faster a trace, or a sessions_file's pauses, go by",
    {
      default: 1,
      appliesIf: isReplay,
      field: float("How many times faster the trace, or the pauses, went by").nullable(),
      keeps: ["request"],
    },
  ),
  length_scale: swept(
    decimal(0.0001, 1000, "x"),
    "What the lengths of a trace or a sessions_file are multiplied by",
    {
      default: 1,
      appliesIf: isReplay,
      field: float("What the file's lengths were multiplied by").nullable(),
    },
  ),
  prompt_field: one(words, "The key or column that holds the prompt", {
    otherwise: "a usual one",
    asWritten: true,
    appliesIf: (cell: Resolving) => cell.prompts_file !== null || isTrace(cell),
    // A resumed run checks the prompts and times that these two lead to.
    keeps: ["resume"],
  }),
  trace_time_unit: one(
    choice("s", "ms"),
    "The unit of a trace's timestamps, where the file does not settle it",
    {
      appliesIf: isTrace,
      keeps: ["resume"],
    },
  ),
  corpus_file: one(words, "Text to cut generated prompts from, such as code", {
    otherwise: "built-in prose",
    only: "text",
    appliesIf: (cell: Resolving) =>
      isGenerated(cell) || isReplay(cell) || !!(cell.context_depth || cell.shared_prefix_length),
    isPath: true,
    invalidates: ["sizing"],
  }),
  sessions_file: one(
    words,
    "Agents' sessions to replay, from streambench record or in MLPerf's, Weka's or TraceLab's format: a file, or a folder",
    {
      only: "text",
      isPath: true,
    },
  ),
  max_pause_s: one(decimal(0, WEEK_S, "s"), "The longest pause that a sessions_file keeps", {
    otherwise: "all are kept",
    appliesIf: hasSessions,
    field: float("The longest pause that was kept").nullable(),
    fieldIfSet: true,
    keeps: ["request"],
  }),
  turn_length: swept(whole(1, MAX_TOKENS), "Tokens that each later generated turn adds", {
    otherwise: "prompt_length",
    only: "text",
    appliesIf: (cell: Resolving) => hasTurns(cell) && isGenerated(cell),
    field: integer("Tokens that each later turn adds").nullable(),
    fieldIfSet: true,
  }),
  shared_prefixes: swept(whole(1, 10_000), "How many different shared prefixes the sessions take in turn", {
    default: 1,
    only: "text",
    appliesIf: (cell: Resolving) => cell.prefix_cache === "shared" && cell.shared_prefix_length !== null,
    field: integer("How many different shared prefixes there are").nullable(),
    fieldIfSet: true,
    invalidates: ["sizing"],
  }),
  requests: one(whole(1, 100_000_000), "How many requests a round sends, in place of duration_s", {
    field: integer("How many requests a round sends").nullable(),
    fieldIfSet: true,
    keeps: ["request"],
  }),
});

const RUN = inGroup("run", {
  name: one(words, "Names the folder", {
    otherwise: "the arms file's, or run",
    runWide: true,
    asWritten: true,
  }),
  repeats: one(whole(1, 100_000), "Rounds a cell", { default: 5, keeps: ["warm-up", "resume"] }),
  warmup: one(whole(0, 1000), "Unmeasured waves before a cell's first round", { default: 1 }),
  probe: one(truth, "Each arm answers one fixed prompt twice, to show whether output changes", {
    default: true,
  }),
  order: one(choice("shuffled", "listed"), "The order of rounds", { default: "shuffled", runWide: true }),
  plan_seed: one(whole(0, Number.MAX_SAFE_INTEGER), "Drives order and arrival times, and is recorded", {
    otherwise: "random",
    runWide: true,
  }),
  timeout_s: one(decimal(0.001, WEEK_S, "s"), "The longest that a stream may take", {
    default: 7200,
    keeps: ["resume"],
  }),
  idle_timeout_s: one(decimal(0.001, WEEK_S, "s"), "The longest that a stream may be silent, queued or not", {
    default: 1800,
    keeps: ["resume"],
  }),
  slo: one(
    mapping(slo),
    "Targets for goodput: ttft_ms, decode_tok_s, total_s, and itl_ms for a stream's longest gap",
    { runWide: true },
  ),
  record_headers: one(names, "Reply headers to keep, as header_NAME in lower case", { default: [] }),
  save_audio: one(truth, "Keep each stream's audio in the run's folder", {
    only: "speech",
    keeps: ["resume"],
  }),
  save_chunks: one(truth, "Keep each chunk's arrival in chunks.jsonl", {
    default: true,
    keeps: ["warm-up", "resume"],
  }),
  save_text: one(truth, "Keep each stream's prompt and output in texts.jsonl", {
    default: false,
    keeps: ["warm-up", "resume"],
  }),
  precision: one(share, "Add rounds until each cell's headline intervals are within this share, such as 2%", {
    keeps: ["warm-up", "resume"],
  }),
  max_repeats: one(
    whole(2, 100_000),
    "The most rounds that precision gives a cell, or a search a load; 60 in a search of concurrency",
    {
      default: 30,
      appliesIf: (cell: Resolving) => cell.precision !== null || cell.search !== null,
      keeps: ["warm-up", "resume"],
    },
  ),
  search: one(
    searchValue,
    "What to search for: rate, concurrency, power_cap_w or clock_mhz; or {over, from, to, max_slowdown}",
    { notExported: true, keeps: ["warm-up"] },
  ),
  fidelity: one(
    fidelityValue,
    "The arm whose next-token probabilities the others are held against; or {reference, prompts_file, positions}",
    { runWide: true, notExported: true, asWritten: true },
  ),
  server_starts: one(
    whole(1, 1000),
    "Starts of each server, in turns with the others; they share the repeats",
    {
      default: 1,
      keeps: ["warm-up", "resume"],
    },
  ),
  workers: one(
    workers,
    "Processes that share the load: a number, {count, command} for a launcher such as srun, or a list of launchers such as ssh a",
    { otherwise: "the run's own process sends", notExported: true, keeps: ["resume"] },
  ),
});

/** The settings, each with its own type. */
export const TABLE = { ...ARM, ...WORKLOAD, ...RUN };

export type SettingTable = typeof TABLE;
export type SettingName = keyof SettingTable;
export const SETTINGS: Record<SettingName, Setting> = TABLE;
export const SETTING_NAMES = Object.keys(SETTINGS) as SettingName[];

export const settingsWhere = (holds: (setting: Setting) => unknown): SettingName[] =>
  SETTING_NAMES.filter((name) => holds(SETTINGS[name]));
export const isSettingName = (name: string): name is SettingName => Object.hasOwn(SETTINGS, name);
export const isPlain = (name: SettingName): boolean => SETTINGS[name].expects !== "a mapping";
export const isExported = (name: string): boolean =>
  isSettingName(name) && isPlain(name) && !SETTINGS[name].notExported;
export const isDefault = (name: SettingName, value: unknown): boolean =>
  value == null || canonicalJson(value) === canonicalJson(SETTINGS[name].default);

/** What a setting means, with its choices. */
export function meaningOf(name: SettingName, backends: string[]): string {
  const { help, schema, only } = SETTINGS[name];
  const choices = name === "backend" ? backends : schema instanceof z.ZodEnum ? schema.options : null;
  return `${help}${choices ? `: ${choices.join(", ")}` : ""}${only === "speech" ? "; speech only" : ""}`;
}

export function helpOf(name: SettingName, backends: string[]): string {
  const usual = defaultText(SETTINGS[name]);
  return meaningOf(name, backends) + (usual ? ` (default: ${usual})` : "");
}

/** One value of each setting, before defaults and templates. */
export type Choices = { [Name in SettingName]?: z.input<SettingTable[Name]["schema"]> | null };

type Written<Name extends SettingName> = SettingTable[Name]["sweeps"] extends true
  ? Choices[Name] | Choices[Name][]
  : Choices[Name];

/** An arms file's content, or one level of it. */
export type ArmsConfig = { [Name in SettingName]?: Written<Name> } & { arms?: ArmsConfig[] };
