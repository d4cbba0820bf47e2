import { unescape as unescapeLoosely } from "node:querystring";
import { isSecretName } from "../util/secret-names.js";
import { isRecord } from "../util/text.js";
import type { Settings } from "./cell.js";

export const HIDDEN = "[hidden]";

/** A shorter text would match innocent words. It is still hidden where its place marks it as a secret. */
const MIN_SEARCHED_LENGTH = 6;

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

/** Knows a plan's secrets, and keeps them out of what is written. */
export class Secrets {
  private readonly known = new Set<string>();

  constructor(allSettings: Settings[]) {
    for (const [name, value] of Object.entries(process.env)) if (isSecretName(name)) this.learn(value);
    for (const settings of allSettings) {
      if (settings.api_key_env) this.learn(process.env[settings.api_key_env]?.trim());
      this.hideSettings(settings);
    }
  }

  /** Longest first, so that a secret which holds another is hidden whole. */
  get values(): string[] {
    return [...this.known].sort((a, b) => b.length - a.length);
  }

  /** For text from a server, a hook or an error, which may repeat a secret. */
  scrub(text: string): string {
    return scrubWith(this.values, text);
  }

  hideSettings(settings: Settings): Record<string, unknown> {
    const { headers, url, server, hooks, nvidia_smi, extra_body, vars } = settings;
    return {
      ...settings,
      ...(this.hide({ url, server, hooks, nvidia_smi, extra_body, vars }) as object),
      headers: Object.fromEntries(
        Object.entries(headers).map(([name, value]) => [name, this.hideWhole(value)]),
      ),
    };
  }

  hideCommand(command: string[]): string[] {
    return this.hide(command) as string[];
  }

  /** `name` is the key or the flag that a value stands under. */
  hide(value: unknown, name = ""): unknown {
    if (Array.isArray(value)) {
      return value.map((item, at) => this.hide(item, flagOver(value, at) ?? name));
    }
    if (isRecord(value))
      return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, this.hide(item, key)]));
    if (typeof value !== "string") return value;
    return isSecretName(name) && !value.startsWith("--") ? this.hideWhole(value) : this.hideWithin(value);
  }

  private hideWhole(value: string): string {
    this.hideWithin(value);
    this.learn(value);
    return HIDDEN;
  }

  private hideWithin(text: string): string {
    const hideLast = (match: string, _lead: string, secret: string): string => {
      this.learn(secret);
      return match.slice(0, -secret.length) + HIDDEN;
    };
    let hidden = text;
    for (const pattern of NAMED) {
      hidden = hidden.replace(pattern, (match, name, secret) =>
        isSecretName(name) ? hideLast(match, name, secret) : match,
      );
    }
    for (const pattern of UNNAMED) hidden = hidden.replace(pattern, hideLast);
    return hidden;
  }

  private learn(secret: string | undefined): void {
    if (!secret || secret === HIDDEN) return;
    const plain = unescapeLoosely(secret);
    // Of `user:password`, a server may repeat the password alone, or the header that carried both.
    const credentials = plain.includes(":")
      ? [plain.slice(plain.indexOf(":") + 1), Buffer.from(plain).toString("base64")]
      : [];
    for (const form of [secret, plain, ...credentials])
      if (form.length >= MIN_SEARCHED_LENGTH) this.known.add(form);
  }
}

export const scrubWith = (secrets: string[], text: string): string =>
  secrets.reduce((scrubbed, secret) => scrubbed.replaceAll(secret, HIDDEN), text);
