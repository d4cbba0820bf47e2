import { namePartsOf } from "../schema/arm-name.js";
import { rangeOf } from "../schema/lengths.js";
import {
  type Choices,
  HOOK_NAMES,
  isPlain,
  isSettingName,
  SETTINGS,
  settingsWhere,
} from "../schema/settings.js";
import type { Scalar } from "../schema/stream-line.js";
import { shareOf } from "../schema/values.js";
import { isSecretName } from "../util/secret-names.js";
import {
  type Hooks,
  type MeterSettings,
  type ServerSettings,
  SettingError,
  type Settings,
  type SettingValues,
} from "./cell.js";
import { fillCommand, fillDeep, fillText, type Scope, splitCommand } from "./templates.js";
import { endpointIn, namesApiBase, normalizeUrl } from "./url.js";

/** What the planner needs to know of a backend. */
export interface BackendTraits {
  defaultUrl?(): string;
  /** Only a backend that can unload its model has it. */
  unload?: unknown;
  /** The model's name says that the server only passes its requests on. */
  isRemote?(settings: Settings): boolean;
  /** Applies the backend's own defaults, and refuses with a SettingError what it cannot do. */
  adjust?(settings: Settings, given: Choices): void;
}

const PER_CELL = settingsWhere(({ runWide }) => !runWide);

/**
 * With a var of such a name, arms would seem to differ in that setting. The names of other settings are free, so that
 * a new one breaks no arms file.
 */
const NO_VAR_NAMES: string[] = [
  ...["arm", "backend", "url", "model", "quantization", "power_cap_w", "clock_mhz"],
  ...["context_length", "thinking", "temperature", "rate"],
  ...settingsWhere(({ alwaysInKey }) => alwaysInKey),
];

const speaksToSimulator = ({ backend, sim, url, server }: Choices): boolean =>
  backend === "speech" && !!sim && !url && !server;

/** Turns one choice of every setting into a cell's settings. */
export function resolveSettings(
  given: Choices,
  vars: Record<string, Scalar>,
  traits: BackendTraits,
): Settings {
  const simulated = given.backend === "sim" || speaksToSimulator(given);
  const settings = applying(withImplied(given)) as Settings;
  if (settings.sessions_file) settings.speedup = given.speedup ?? null;
  if (typeof given.thinking === "string" && settings.thinking !== null)
    settings.thinking_level = given.thinking;
  // A level beside a sweep of thinking applies to the arm that thinks.
  if (settings.thinking === false) settings.thinking_level = null;
  else if (settings.thinking_level) settings.thinking = true;
  resolveLengths(settings);
  resolveRepeats(settings, given);
  settings.vars = vars;
  settings.headers = textValues(given.headers);
  settings.nvidia_smi = given.nvidia_smi ? splitCommand("nvidia_smi", given.nvidia_smi) : null;
  settings.workers = given.workers ? launchersOf(given.workers) : null;
  if (simulated) settings.settle_s = given.settle_s ?? 0;
  else settings.sim = null;
  traits.adjust?.(settings, given);
  fillTemplates(settings, given, traits);
  return settings;
}

function launchersOf(workers: NonNullable<Choices["workers"]>): string[][] {
  if (typeof workers === "number") return Array(workers).fill([]);
  const written = Array.isArray(workers) ? workers : Array(workers.count).fill(workers.command);
  return written.map((launcher) => splitCommand("workers", launcher));
}

/** MLPerf's limit for its agents. The usual one would cut off many a call. */
export const SESSION_TOKENS = 1024;

/** The defaults that follow from other settings. */
function withImplied(given: Choices): Choices {
  const { sessions_file, shared_prefix_length: shared, turn_length } = given;
  const implied: Choices = sessions_file
    ? { load: "closed", turns: "all", history: "recorded", max_tokens: SESSION_TOKENS }
    : {
        prefix_cache: shared ? "shared" : null,
        prompt_length: shared && turn_length && shared + turn_length,
      };
  return { ...implied, ...Object.fromEntries(Object.entries(given).filter(([, value]) => value != null)) };
}

/** Leaves one number in each length and in the pause, and moves what varies to `ranges`. */
function resolveLengths(settings: Settings & SettingValues): void {
  const replay = settings.sessions_file ? "sessions" : settings.load === "trace" ? "trace" : null;
  for (const name of ["prompt_length", "max_tokens", "think_time_s"] as const) {
    const written = (settings as SettingValues)[name] as Choices[typeof name];
    const isOne = written == null || typeof written === "number";
    const own = isOne ? null : written === "file" ? "file" : rangeOf(written);
    const source = replay === "trace" && name === "think_time_s" ? null : (replay ?? own);
    if (source) settings.ranges = { ...settings.ranges, [name]: source };
    if (own) settings[name] = own === "file" ? (SETTINGS.max_tokens.default as number) : own.max;
  }
}

/** Fewer rounds say too little of their spread to decide on more. */
const LEAST_FIRST_STAGE = 3;

function resolveRepeats(settings: Settings, given: Choices): void {
  settings.precision = given.precision ? shareOf(given.precision) : null;
  settings.repeats = Math.max(settings.repeats, settings.server_starts);
  if (!settings.max_repeats) return;
  settings.max_repeats = given.max_repeats ?? Math.max(settings.max_repeats, settings.repeats);
  settings.repeats = Math.min(Math.max(settings.repeats, LEAST_FIRST_STAGE), settings.max_repeats);
}

/** What was given, or else its default, of each setting that applies. */
function applying(given: Choices): SettingValues {
  const values = Object.fromEntries(
    PER_CELL.map((name) => [name, given[name] ?? SETTINGS[name].default ?? null]),
  );
  const kind = given.backend === "speech" ? "speech" : "text";
  for (const name of PER_CELL) {
    const { only = kind, appliesIf } = SETTINGS[name];
    if (only !== kind || appliesIf?.(values) === false) values[name] = null;
  }
  return values;
}

function fillTemplates(settings: Settings, given: Choices, traits: BackendTraits): void {
  const scope = scopeOf(settings, given);
  const define = <Value extends Scalar>(name: string, value: Value): Value => {
    scope.set(name, value);
    return value;
  };
  settings.model = define("model", settings.model && fillText("model", settings.model, scope));
  const usual = speaksToSimulator(given) ? undefined : traits.defaultUrl?.();
  const url = given.url ? fillText("url", given.url, scope) : usual;
  settings.url = define("url", url ? normalizeUrl(url, traits.defaultUrl?.()) : null);
  if (url && namesApiBase(url)) settings.api_path ??= "/";
  if (url) settings.endpoint = define("endpoint", endpointOf(url, settings, given));
  refuseSecretName(given, settings);
  const name = given.arm ? fillText("arm", given.arm, scope) : Object.values(namePartsOf(settings)).join("-");
  // Editors differ in how they store an accent, which must not make a second arm.
  settings.arm = define("arm", name.normalize());
  settings.server_host = given.server_host ? fillCommand("server_host", given.server_host, scope) : null;
  settings.server = given.server ? fillServer(given.server, scope) : null;
  if (typeof given.server_metrics === "string")
    settings.server_metrics = fillPage(given.server_metrics, scope);
  settings.tokenizer &&= fillText("tokenizer", settings.tokenizer, scope);
  settings.hooks = fillHooks(given.hooks ?? {}, scope);
  settings.meter = given.meter ? fillMeter(given.meter, scope) : null;
  settings.cap_commands = given.cap_commands ? fillCapCommands(given.cap_commands, scope) : null;
  settings.extra_body = fillDeep("extra_body", settings.extra_body, scope) as Settings["extra_body"];
  // As a part of the request, by which a resumed run tells it from the default.
  if (given.temperature === null && settings.temperature !== null) settings.extra_body.temperature ??= null;
  if (settings.extra_body.temperature === null) settings.temperature = null;
}

function endpointOf(url: string, { endpoint, backend }: Settings, given: Choices): Settings["endpoint"] {
  const named = endpointIn(url);
  if (!named) return endpoint;
  const asked = backend === "speech" ? "speech" : (given.endpoint ?? (named === "speech" ? endpoint : named));
  if (asked === named) return named === "speech" ? null : named;
  const [setting, value] =
    asked === "speech" || named === "speech" ? ["backend", backend] : ["endpoint", asked];
  throw new SettingError(
    "url",
    `url ends in the ${named} endpoint, but ${setting} is ${value}. Give the server's root as url, or change ${setting}.`,
  );
}

/** The arm's name stands in every line, where hiding a part would make two arms look like one. */
function refuseSecretName({ arm, url: written }: Choices, { vars, url }: Settings): void {
  const hasUrl = arm?.includes("{url}");
  const isFilledIn = (name: string) =>
    arm?.includes(`{${name}}`) || (hasUrl && written?.includes(`{${name}}`));
  const secret = Object.keys(vars).filter(isSecretName).find(isFilledIn);
  if (secret)
    throw new SettingError(
      "arm",
      `arm would put the var ${secret} into every file. If it is no secret, rename it.`,
    );
  if (hasUrl && /[@?]/.test(url ?? ""))
    throw new SettingError(
      "arm",
      "arm would put the credentials or query of url into every file. Leave out {url}.",
    );
}

/** These are filled in themselves, or are no text. */
const NO_TEMPLATES = ["model", "url", "arm", "search", "server_host", "workers"];

function scopeOf(settings: Settings, given: Choices): Scope {
  const scope: Scope = new Map([["name", given.name ?? null]]);
  for (const [name, value] of Object.entries(settings)) {
    if (!isSettingName(name) || !isPlain(name) || NO_TEMPLATES.includes(name)) continue;
    scope.set(name, Array.isArray(value) ? value.join(",") : (value as Scalar));
  }
  for (const [name, value] of Object.entries(settings.vars)) {
    if (NO_VAR_NAMES.includes(name))
      throw new SettingError("vars", `the var ${name} has a setting's name. Rename it.`);
    scope.set(name, value);
  }
  return scope;
}

function fillPage(written: string, scope: Scope): string {
  const url = fillText("server_metrics", written, scope);
  if (URL.canParse(url)) return url;
  throw new SettingError("server_metrics", "server_metrics is no valid URL. Check its host and port.");
}

function textValues(values: unknown): Record<string, string> {
  const entries = Object.entries(values ?? {}).filter(([, value]) => value !== null);
  return Object.fromEntries(entries.map(([name, value]) => [name, String(value)]));
}

function fillServer(server: NonNullable<Choices["server"]>, scope: Scope): ServerSettings {
  return {
    command: fillCommand("server", server.command, scope),
    env: textValues(fillDeep("server", server.env, scope)),
    stop: server.stop ? fillCommand("server", server.stop, scope) : null,
    ready_timeout_s: server.ready_timeout_s ?? 1200,
    max_restarts: server.max_restarts ?? 3,
  };
}

function fillMeter(meter: NonNullable<Choices["meter"]>, scope: Scope): MeterSettings {
  return {
    command: fillCommand("meter", meter.command, scope),
    unit: meter.unit ?? "w",
    lag_s: meter.lag_s ?? 0,
    scope: meter.scope?.trim() ?? "meter",
    scale: meter.scale ?? 1,
    wrap: meter.wrap ?? null,
  };
}

function fillCapCommands(
  { set, get }: NonNullable<Choices["cap_commands"]>,
  scope: Scope,
): Settings["cap_commands"] {
  // Braces would be refused in a shell's code, where a number is not.
  const mark = "@power_cap_w@";
  const [setting, getting] = [set, get].map((command) =>
    fillCommand("cap_commands", command, new Map(scope).set("power_cap_w", mark)),
  ) as [string[], string[]];
  if (!setting.join().includes(mark) || getting.join().includes(mark))
    throw new SettingError(
      "cap_commands",
      "cap_commands needs {power_cap_w} in set, and not in get, which must ask the device.",
    );
  return { set: setting.map((word) => word.replaceAll(mark, "{power_cap_w}")), get: getting };
}

function fillHooks(written: NonNullable<Choices["hooks"]>, scope: Scope): Hooks {
  const hooks: Hooks = { timeout_s: written.timeout_s ?? 300 };
  for (const name of HOOK_NAMES) {
    const command = written[name];
    if (command) hooks[name] = fillCommand("hooks", command, scope);
  }
  return hooks;
}
