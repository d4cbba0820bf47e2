import { basename } from "node:path";
import {
  type Choices,
  HOOK_NAMES,
  isPlain,
  isSettingName,
  SETTING_NAMES,
  TOP_LEVEL_ONLY,
} from "../schema/settings.js";
import type { Scalar } from "../schema/stream-line.js";
import { isSecretName } from "../util/secret-names.js";
import { type Hooks, type ServerSettings, SettingError, type Settings } from "./cell.js";
import { fillCommand, fillDeep, fillText, type Scope, splitCommand } from "./templates.js";
import { normalizeUrl } from "./url.js";

/** What the planner needs to know of a backend. */
export interface BackendTraits {
  defaultUrl?(): string;
  /** Only a backend that can unload its model has it. */
  unload?: unknown;
  /** Applies the backend's own defaults, and refuses with a SettingError what it cannot do. */
  adjust?(settings: Settings, given: Choices): void;
}

const DEFAULTS = {
  endpoint: "chat",
  client: "wire",
  connection: "fresh",
  temperature: 0,
  extra_body: {},
  telemetry_hz: 10,
  concurrency: 1,
  prompt_length: 1024,
  max_tokens: 256,
  load: "wave",
  warm_state: "warm",
  stream: true,
  prefix_cache: "defeat",
  repeats: 5,
  warmup: 1,
  probe: true,
  timeout_s: 7200,
  idle_timeout_s: 1800,
  record_headers: [],
} satisfies Choices;

const SPEECH_ONLY = [
  "text_length",
  "voice",
  "response_format",
  "stream_format",
  "sample_rate",
  "channels",
  "save_audio",
] as const;

const speaksToSimulator = ({ backend, sim, url, server }: Choices): boolean =>
  backend === "speech" && !!sim && !url && !server;

/** Turns one choice of every setting into a cell's settings. */
export function resolveSettings(
  given: Choices,
  vars: Record<string, Scalar>,
  traits: BackendTraits,
): Settings {
  const simulated = given.backend === "sim" || speaksToSimulator(given);
  const defaults: Choices = { ...DEFAULTS, settle_s: simulated ? 0 : 3 };
  const perCell = SETTING_NAMES.filter((name) => !TOP_LEVEL_ONLY.includes(name));
  const settings = Object.fromEntries(
    perCell.map((name) => [name, given[name] ?? defaults[name] ?? null]),
  ) as Settings;
  settings.vars = vars;
  settings.headers = textValues(given.headers);
  settings.nvidia_smi = given.nvidia_smi ? splitCommand("nvidia_smi", given.nvidia_smi) : null;
  if (!simulated) settings.sim = null;
  clearWhatDoesNotApply(settings);
  traits.adjust?.(settings, given);
  fillTemplates(settings, given, traits);
  return settings;
}

/** So that a sweep of an idle setting makes no cells that differ only in their label. */
function clearWhatDoesNotApply(settings: Settings): void {
  if (settings.load === "poisson" || settings.load === "constant") settings.concurrency = null;
  else settings.rate = null;
  if (settings.prompt !== null || settings.prompts_file !== null) settings.prompt_length = null;
  if (settings.prefix_cache !== "shared") settings.shared_prefix_length = null;
  if (settings.backend !== "speech") for (const name of SPEECH_ONLY) settings[name] = null;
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
  const secret = Object.keys(settings.vars).find(
    (name) => isSecretName(name) && given.arm?.includes(`{${name}}`),
  );
  if (secret)
    throw new SettingError(
      "arm",
      `arm would put the var ${secret} into every file. If it is no secret, rename it.`,
    );
  const name = given.arm ? fillText("arm", given.arm, scope) : defaultName(settings);
  // Editors differ in how they store an accent, which must not make a second arm.
  settings.arm = define("arm", name.normalize());
  settings.server = given.server ? fillServer(given.server, scope) : null;
  settings.hooks = fillHooks(given.hooks ?? {}, scope);
  settings.extra_body = fillDeep("extra_body", settings.extra_body, scope) as Settings["extra_body"];
  if (settings.extra_body.temperature === null) settings.temperature = null;
}

function scopeOf(settings: Settings, given: Choices): Scope {
  const scope: Scope = new Map([["name", given.name ?? null]]);
  for (const [name, value] of Object.entries(settings)) {
    if (!isSettingName(name) || !isPlain(name) || ["model", "url", "arm"].includes(name)) continue;
    scope.set(name, Array.isArray(value) ? value.join(",") : (value as Scalar));
  }
  for (const [name, value] of Object.entries(settings.vars)) {
    if (isSettingName(name))
      throw new SettingError("vars", `the var ${name} has a setting's name. Rename it.`);
    scope.set(name, value);
  }
  return scope;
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

function fillHooks(written: NonNullable<Choices["hooks"]>, scope: Scope): Hooks {
  const hooks: Hooks = { timeout_s: written.timeout_s ?? 300 };
  for (const name of HOOK_NAMES) {
    const command = written[name];
    if (command) hooks[name] = fillCommand("hooks", command, scope);
  }
  return hooks;
}

/** From the arm's own settings alone, so that adding an arm renames no other. */
function defaultName(settings: Settings): string {
  const { model, power_cap_w: cap, thinking } = settings;
  return [
    settings.backend,
    settings.quantization,
    model && (/^[./~]/.test(model) ? basename(model) : model),
    settings.voice,
    settings.response_format === "pcm" && "pcm",
    settings.stream_format === "sse" && "sse",
    cap && (typeof cap === "number" ? `${cap}W` : cap.replace("%", "pct")),
    settings.clock_mhz && `${settings.clock_mhz}MHz`,
    settings.endpoint === "completions" && "completions",
    settings.client === "sdk" && "sdk",
    settings.connection === "reuse" && "reuse",
    settings.context_length && `ctx${settings.context_length}`,
    thinking !== null && (thinking ? "think" : "nothink"),
    settings.temperature && `t${settings.temperature}`,
    ...Object.keys(settings.vars)
      .filter((name) => !isSecretName(name))
      .sort()
      .map((name) => settings.vars[name] !== null && `${name}=${settings.vars[name]}`),
  ]
    .filter(Boolean)
    .join("-");
}
