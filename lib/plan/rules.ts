import { type Choices, MAX_CONCURRENCY, type SettingName } from "../schema/settings.js";
import { isRecord } from "../util/text.js";
import {
  gpuControlOf,
  grammarOf,
  isAtHost,
  isManaged,
  isSimulated,
  SettingError,
  type Settings,
} from "./cell.js";
import type { BackendTraits } from "./resolve.js";

type Rule = [setting: SettingName, isBroken: unknown, message: string];

/** Refuses settings that are valid alone but would together measure something other than their label. */
export function checkCombination(settings: Settings, given: Choices, traits: BackendTraits): void {
  const rules = [loadRules, replayRules, sessionRules, promptRules, armRules, bodyRules].flatMap((of) =>
    of(settings, given, traits),
  );
  const broken = rules.find(([, isBroken]) => isBroken);
  if (broken) throw new SettingError(broken[0], broken[2]);
}

function loadRules(settings: Settings, given: Choices, traits: BackendTraits): Rule[] {
  const { load, duration_s, requests, rate, concurrency } = settings;
  const cold = settings.warm_state === "cold";
  return [
    [
      "concurrency",
      (concurrency ?? 0) > MAX_CONCURRENCY * (settings.workers?.length ?? 1),
      `concurrency ${concurrency} is over the limit of ${MAX_CONCURRENCY.toLocaleString("en-US")} streams for each process. Lower it, or set workers to at least ${Math.ceil((concurrency ?? 0) / MAX_CONCURRENCY)}.`,
    ],
    ["rate", given.rate && !given.load, "rate needs a load shape. Add load: poisson, or load: constant."],
    [
      "load",
      concurrency === null && rate === null && load !== "trace",
      `load: ${load} needs rate, in requests a second.`,
    ],
    [
      "load",
      load !== "wave" && load !== "trace" && !(duration_s ?? requests ?? settings.sessions_file),
      `load: ${load} needs duration_s, the seconds that a round sends, or requests, their number.`,
    ],
    ["requests", requests && duration_s, "requests and duration_s are both set. Keep one."],
    [
      "requests",
      requests && load === "trace",
      "a trace is sent whole, or up to duration_s. Remove requests.",
    ],
    [
      "requests",
      requests && requests < (concurrency ?? 0),
      `requests ${requests} is below concurrency ${concurrency}, which would never be reached. Raise it${given.search ? ", or lower search.to" : ""}.`,
    ],
    [
      "max_repeats",
      Math.max(given.repeats ?? 1, given.server_starts ?? 1) >
        (settings.max_repeats ?? Number.POSITIVE_INFINITY),
      `max_repeats ${settings.max_repeats} is below repeats or server_starts. Raise it.`,
    ],
    [
      "warm_state",
      cold && (duration_s ?? requests),
      `warm_state: cold cannot go with ${requests ? "requests" : "duration_s"}, as only a round's first streams are cold. Use single waves.`,
    ],
    [
      "warm_state",
      cold && !traits.unload && !isManaged(settings),
      `warm_state: cold has to restart a ${settings.backend} server. Add a server setting with its command.`,
    ],
  ];
}

/** What a file of sessions says for itself. */
const IN_SESSIONS = [
  "prompt",
  "prompts_file",
  "turns",
  "think_time_s",
  "context_depth",
  "shared_prefix_length",
] as const;

function replayRules({ sessions_file, load, history, prefix_cache }: Settings, given: Choices): Rule[] {
  if (!sessions_file) return [];
  const own = IN_SESSIONS.find((name) => given[name]);
  return [
    [
      own ?? "sessions_file",
      own,
      `a sessions_file has its own prompts, turns and pauses. Remove ${own}, or set it to null for this arm.`,
    ],
    [
      "load",
      load !== "closed" && load !== "wave",
      `a sessions_file is sent by concurrency, not under load: ${load}. Use load: closed.`,
    ],
    ["history", history === "live", "a sessions_file's prompts hold its recorded replies. Remove history."],
    [
      "prefix_cache",
      prefix_cache !== "defeat",
      "each replay of a session starts with its own marker, and its later turns are cached anyway. Remove prefix_cache.",
    ],
  ];
}

function sessionRules(settings: Settings, given: Choices): Rule[] {
  const { load, turns, context_depth: depth, prompt, prompts_file, ranges, warm_state } = settings;
  const isTrace = load === "trace";
  return [
    ["trace_file", given.trace_file && !given.load, "trace_file needs its load shape. Add load: trace."],
    [
      "load",
      isTrace && settings.backend === "speech",
      "a trace has lengths in tokens, which speech has not. Use load: poisson.",
    ],
    ["load", isTrace && !settings.trace_file, "load: trace needs trace_file, the file to replay."],
    [
      "load",
      isTrace && (prompt || prompts_file),
      "a trace brings its own prompts. Remove prompt and prompts_file, or set them to null for this arm.",
    ],
    [
      "turns",
      turns === "all" && !prompts_file && !settings.sessions_file,
      "turns: all takes a file's own turns. Add prompts_file, or give a number.",
    ],
    [
      "turns",
      typeof turns === "number" && turns > 1 && prompt,
      "prompt is one turn. Put the conversation in a prompts_file, or leave prompt out.",
    ],
    [
      "max_tokens",
      ranges?.max_tokens === "file" && !prompts_file,
      "max_tokens: file takes each record's own limit. Add prompts_file, or give a number.",
    ],
    [
      "context_depth",
      depth && load !== "wave",
      `context_depth fills the cache between waves, and load: ${load} has no time in which that would not be measured. Use load: wave.`,
    ],
    [
      "context_depth",
      depth && settings.prefix_cache === "reuse",
      "context_depth gives each stream its own context, behind which nothing can be reused. Remove prefix_cache: the context is cached without it.",
    ],
    [
      "warm_state",
      warm_state === "cold" && (depth || isTrace || (turns ?? 1) !== 1),
      "warm_state: cold cannot go with turns, context_depth, sessions or a trace, whose earlier requests warm the server. Use single waves.",
    ],
  ];
}

function promptRules(settings: Settings, given: Choices): Rule[] {
  const { shared_prefix_length: shared, ranges } = settings;
  const prompt_length =
    typeof ranges?.prompt_length === "object" ? ranges.prompt_length.min : settings.prompt_length;
  return [
    [
      "prompts_file",
      settings.prompt && settings.prompts_file,
      "prompt and prompts_file are both set. Keep one.",
    ],
    [
      "shared_prefixes",
      (given.shared_prefixes ?? 1) > 1 && !given.shared_prefix_length,
      "shared_prefixes needs shared_prefix_length, the tokens of each. Add that.",
    ],
    [
      "prefix_cache",
      settings.prefix_cache === "shared" && !shared && !settings.system_prompt,
      "prefix_cache: shared needs something to share. Add system_prompt or shared_prefix_length.",
    ],
    [
      "shared_prefix_length",
      shared && prompt_length && shared >= prompt_length,
      `shared_prefix_length ${shared} leaves nothing of prompt_length ${prompt_length}. Lower it, or use prefix_cache: reuse.`,
    ],
    [
      "thinking",
      settings.thinking !== null && settings.endpoint === "completions",
      "thinking acts through the chat template, which endpoint: completions skips. Use endpoint: chat.",
    ],
    [
      "seed",
      settings.seed !== null && (settings.endpoint === "responses" || settings.endpoint === "messages"),
      `endpoint: ${settings.endpoint} has no seed. Remove it, or put it in extra_body for a server that reads one.`,
    ],
    [
      "client",
      settings.client === "sdk" && settings.endpoint === "messages",
      "client: sdk has no SDK for endpoint: messages. Use client: wire.",
    ],
  ];
}

function armRules(settings: Settings, _given: Choices, traits: BackendTraits): Rule[] {
  const elsewhere = traits.isRemote?.(settings) ? remoteProblem(settings) : null;
  const { url, api_key_env } = settings;
  const control = gpuControlOf(settings);
  return [
    [
      "power_cap_w",
      settings.cap_commands && typeof settings.power_cap_w === "string",
      "cap_commands cannot tell a device's range or default. Give power_cap_w in watts.",
    ],
    [
      "clock_mhz",
      settings.cap_commands && settings.clock_mhz,
      "clock_mhz goes through nvidia-smi, which cap_commands replaces. Keep one, or lock the clock in a hook.",
    ],
    [
      "meter",
      settings.meter && settings.telemetry_hz === 0,
      "meter is never read at telemetry_hz 0. Raise that.",
    ],
    [
      "server_starts",
      settings.server_starts > 1 && !isManaged(settings),
      "server_starts needs a server that the run starts. Add a server setting with its command, or set server_starts to null for this arm.",
    ],
    [
      "ignore_eos",
      (settings.ignore_eos || settings.extra_body.ignore_eos) && grammarOf(settings),
      `ignore_eos would force output past the end of extra_body's ${grammarOf(settings)}, which crashes llama-server. Remove ignore_eos.`,
    ],
    [elsewhere?.setting ?? "model", elsewhere, elsewhere?.message ?? ""],
    [
      "backend",
      !url && (!isSimulated(settings) || settings.server),
      `backend ${settings.backend} needs url, the server's address.`,
    ],
    [
      "stamps",
      settings.stamps === "kernel" && settings.client === "sdk",
      "stamps: kernel cannot go with client: sdk. Use stamps: auto.",
    ],
    [
      "api_key_env",
      api_key_env && !/^[A-Za-z_]\w*$/.test(api_key_env),
      "api_key_env is the name of an environment variable, such as OPENAI_API_KEY, not the key itself.",
    ],
    [
      "headers",
      Object.values(settings.headers).some((value) => /[^\t\x20-\x7e]/.test(value)),
      "a value in headers has a line break or a character outside ASCII, which HTTP cannot carry. Remove it.",
    ],
    [
      control ?? "url",
      control && !settings.nvidia_smi && !isAtHost(settings),
      `${control} would act on this machine's GPU, but url is on another. Add server_host: ssh HOST, or nvidia_smi: ssh HOST nvidia-smi.`,
    ],
    [
      control ?? "url",
      control && settings.backend === "sim" && url && !settings.nvidia_smi,
      `${control} on a simulator that you start needs its GPU. Add nvidia_smi: DIR/nvidia-smi, from simulate --gpu-dir DIR.`,
    ],
  ];
}

/** What cannot be had of a model that the server only passes on to another machine. */
export function remoteProblem(settings: Settings): { setting: SettingName; message: string } | null {
  const control = gpuControlOf(settings);
  const cause = `${settings.model} runs in the cloud, not on this server`;
  if (control)
    return { setting: control, message: `${cause}, so ${control} cannot act on it. Use a local model.` };
  if (settings.warm_state !== "cold") return null;
  return {
    setting: "warm_state",
    message: `${cause}, so it cannot be unloaded for a cold round. Use a local model.`,
  };
}

/** Request fields that a line's label stands for. */
const LABELLED = {
  model: "model",
  stream: "stream",
  temperature: "temperature",
  think: "thinking",
  max_tokens: "max_tokens",
  max_completion_tokens: "max_tokens",
  max_output_tokens: "max_tokens",
  num_predict: "max_tokens",
  num_ctx: "context_length",
} as const;

function bodyRules(settings: Settings): Rule[] {
  const { options } = settings.extra_body;
  const fields = { ...settings.extra_body, ...(isRecord(options) ? options : {}) };
  const labels = { ...settings, thinking: settings.thinking_level ?? settings.thinking };
  const checked = {
    ...LABELLED,
    ...(settings.thinking_level && ({ reasoning_effort: "thinking" } as const)),
  };
  return Object.entries(checked).map(([field, setting]) => [
    "extra_body",
    (fields[field] ?? labels[setting]) !== labels[setting],
    `extra_body sets ${field}, so the lines would name another ${setting} than was sent. Use the setting ${setting}.`,
  ]);
}
