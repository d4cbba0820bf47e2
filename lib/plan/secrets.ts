import { unescape as unescapeLoosely } from "node:querystring";
import { ensure, recordOf, unique } from "../util/collections.js";
import { isInnocentNumber, isSecretName } from "../util/secret-names.js";
import { isRecord } from "../util/text.js";
import type { Settings } from "./cell.js";

export const HIDDEN = "[hidden]";

/** A shorter text would match innocent words. It is still hidden where its place marks it as a secret. */
const MIN_LENGTH = 6;
/** A var has no place that marks it once it is filled in. */
const MIN_VAR_LENGTH = 4;
/** What people give a server that wants no key. */
const PLACEHOLDER =
  /^(ollama|lm-?studio|empty|none|null|true|false|dummy|unused|placeholder|not[-_ ]?(needed|used)|(sk-)?no[-_]key[-_]required)$/i;
/** No service issues a short word as a key, though a person may choose one as a password. */
const isPlainWord = (name: string, value: string): boolean =>
  /^[a-z]{1,8}$/.test(value) && !/pass|secret/i.test(name);

// In each, the last group is the secret. These hold when the first group, a name, looks secret.
const NAMED = [
  /(?<![\w-])([\w-]{1,64})=["']?([^\s"'&]+)/g,
  /(?<![\w-])(--[\w-]{1,64})\s+["']?([^\s"'-][^\s"']*)/g,
  /(?<![\w-])([\w-]{1,64})["']?: ?["']?(?:Bearer |Basic )?([^\s"',}]+)/g,
];
const UNNAMED = [
  /(:\/\/)([^\s/@]+)(?=@)/g,
  /(Bearer )([^\s"']+)/g,
  /(\s(?:-u|--user) )([^\s"':]+:[^\s"']+)/g,
  /(?<![\w-])()((?:sk-|hf_|ghp_)[\w-]{12,})/g,
];

/** The flag that an argument belongs to. vLLM's --api-key takes several. */
function flagOver(argv: unknown[], at: number): string | undefined {
  const nearest = argv.slice(0, at).findLastIndex((word) => /^-[\w-]+$/.test(String(word)));
  const flag = argv[nearest] as string | undefined;
  if ((flag === "-u" || flag === "--user") && nearest === at - 1)
    return String(argv[at]).includes(":") ? "credentials" : flag;
  return nearest === at - 1 || flag === "--api-key" ? flag : undefined;
}

/** Told each secret that is found, gives what to write in its place. */
type Conceal = (secret: string) => string;

function hideWithin(text: string, conceal: Conceal): string {
  const hideLast = (match: string, _lead: string, secret: string): string =>
    match.slice(0, -secret.length) + conceal(secret);
  let hidden = text;
  for (const pattern of NAMED) {
    hidden = hidden.replace(pattern, (match, name, secret) =>
      isSecretName(name) ? hideLast(match, name, secret) : match,
    );
  }
  for (const pattern of UNNAMED) hidden = hidden.replace(pattern, hideLast);
  return hidden;
}

/** The names in a query whose values are no secret. Any other may be one, as Azure's `code` and `sig` are. */
const OPEN_PARAMETER = /^((api[-_]?)?version|model|alt|format)$/i;

function hideQueries(text: string, conceal: Conceal): string {
  const hideValue = (parameter: string): string => {
    const start = parameter.indexOf("=") + 1;
    const [name, value] = [parameter.slice(0, start), parameter.slice(start)];
    return OPEN_PARAMETER.test(name.slice(0, -1)) || !value ? parameter : name + conceal(value);
  };
  return text.replace(
    /(\bhttps?:\/\/[^\s?"']*\?)([^\s"'#]+)/gi,
    (_match, address, query) => address + query.split("&").map(hideValue).join("&"),
  );
}

/** `name` is the key or the flag that a value stands under. */
type LeafMapper = (leaf: unknown, name: string) => unknown;

function mapLeaves(value: unknown, name: string, map: LeafMapper): unknown {
  if (Array.isArray(value)) return value.map((item, at) => mapLeaves(item, flagOver(value, at) ?? name, map));
  if (!isRecord(value)) return map(value, name);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, mapLeaves(item, key, map)]));
}

const SECRET_PLACES = [
  ...(["url", "server", "hooks", "nvidia_smi", "meter", "cap_commands", "extra_body", "vars"] as const),
  ...(["server_metrics", "server_host", "workers"] as const),
];

function mapSecretPlaces(settings: Settings, map: LeafMapper): Record<string, unknown> {
  const places = recordOf(SECRET_PLACES, (name) => settings[name]);
  return { ...settings, ...(mapLeaves(places, "", map) as object) };
}

function hideByName(leaf: unknown, name: string, conceal: Conceal = () => HIDDEN): unknown {
  if (typeof leaf !== "string") return leaf;
  const within = hideWithin(leaf, conceal);
  return isSecretName(name) && !leaf.startsWith("--") ? conceal(leaf) : within;
}

/**
 * For fingerprints, which must not depend on the environment, and must notice a var that only sounds secret.
 * Stored runs hold hashes of exactly this, so what it hides cannot change.
 */
export const withoutNamedSecrets = (settings: Settings): Record<string, unknown> =>
  mapSecretPlaces(settings, hideByName);

/** Knows a plan's secrets, and keeps them out of what is written. */
export class Secrets {
  /** Longest first, so that a secret which holds another is hidden whole. */
  readonly values: string[];

  constructor(allSettings: Settings[]) {
    const known = new Set<string>();
    const learn = (secret: string, minLength = MIN_LENGTH): string => {
      for (const form of formsOf(secret)) if (form.length >= minLength && form !== HIDDEN) known.add(form);
      return HIDDEN;
    };
    for (const [name, value = ""] of Object.entries(process.env))
      if (isSecretName(name) && !isPlainWord(name, value)) learn(value);
    for (const settings of allSettings) {
      if (settings.api_key_env) learn(process.env[settings.api_key_env] ?? "");
      for (const value of Object.values(settings.headers)) hideByName(value, "secret", learn);
      for (const [name, value] of Object.entries(settings.vars))
        if (isSecretName(name) && !isInnocentNumber(value, name)) learn(String(value), MIN_VAR_LENGTH);
      mapSecretPlaces(
        settings,
        (leaf, name) => isInnocentNumber(leaf, name) || hideByName(String(leaf), name, learn),
      );
      mapSecretPlaces(settings, (leaf) => hideQueries(String(leaf), learn));
    }
    // What every line says openly cannot be kept secret, and hiding it would only garble messages.
    const labels = allSettings.flatMap((each) => [each.arm, each.backend, each.model, each.quantization]);
    const open = unique(labels).join("\n").toLowerCase();
    this.values = [...known]
      .filter((secret) => !PLACEHOLDER.test(secret) && !open.includes(secret.toLowerCase()))
      .sort((a, b) => b.length - a.length);
  }

  /** For text from a server, a hook or an error, which may repeat a secret. */
  scrub(text: string): string {
    return scrubWith(this.values, text);
  }

  hideSettings(settings: Settings): Record<string, unknown> {
    const headers = Object.fromEntries(Object.keys(settings.headers).map((name) => [name, HIDDEN]));
    const shown = (text: string | null): string | null =>
      text && (settings.save_text ? this.scrub(text) : HIDDEN);
    const texts = { prompt: shown(settings.prompt), system_prompt: shown(settings.system_prompt) };
    return { ...mapSecretPlaces(settings, (leaf, name) => this.hide(leaf, name)), headers, ...texts };
  }

  hideCommand(command: string[]): string[] {
    return mapLeaves(command, "", (leaf, name) => this.hide(leaf, name)) as string[];
  }

  /** One value, under its key or flag. */
  hide(leaf: unknown, name: string): unknown {
    if (typeof leaf !== "string" && typeof leaf !== "number") return leaf;
    // Known values first: a pattern would take only the start of one that holds a quote or a space.
    const hidden = hideByName(
      hideQueries(this.scrub(String(leaf)), () => HIDDEN),
      isInnocentNumber(leaf, name) ? "" : name,
    );
    return hidden === String(leaf) ? leaf : hidden;
  }
}

/** What may be repeated of a secret. Output is read by the line, and a pattern cannot be of any length. */
function formsOf(secret: string): string[] {
  const plain = unescapeLoosely(secret);
  // Of `user:password`, a server may repeat the password alone, or the header that carried both.
  const credentials = plain.includes(":")
    ? [plain.slice(plain.indexOf(":") + 1), Buffer.from(plain).toString("base64")]
    : [];
  return [secret, plain, ...credentials].flatMap(
    (form) => form.trim().match(/\S.{0,200}(.{0,50}$)?/gm) ?? [],
  );
}

/** A character as it is, or as JSON, a URL or a page escapes it. */
function spellingsOf(char: string): string {
  if (/[a-z\d]/i.test(char)) return char;
  const escaped = `(?:%[\\da-f]{2}|\\\\{1,2}u[\\da-f]{4}){1,${Buffer.byteLength(char)}}`;
  return `(?:\\\\{0,3}\\u{${char.codePointAt(0)?.toString(16)}}|${escaped}|&#?\\w{2,6};${char === " " ? "|\\+" : ""})`;
}

/** Where `clip` has cut a text, perhaps within an escape. */
const CUT = "(?:[\\\\%&][\\\\#\\w]{0,5})?(?=…)";
const patterns = new Map<string, RegExp>();

function patternOf(secret: string): RegExp {
  const body = [...secret]
    .map(spellingsOf)
    .map((char, at) => (at < MIN_VAR_LENGTH ? char : `(?:${CUT}|${char})`))
    .join("");
  // Without regard to case, which a URL's host name loses.
  return new RegExp(secret.length < MIN_LENGTH ? `(?<![a-z\\d])${body}(?![a-z\\d])` : body, "giu");
}

export function scrubWith(secrets: string[], text: string): string {
  const compiled = secrets.map((secret) => ensure(patterns, secret, () => patternOf(secret)));
  return compiled.reduce((scrubbed, pattern) => scrubbed.replace(pattern, HIDDEN), text);
}
