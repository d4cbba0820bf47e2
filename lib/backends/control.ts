import { unescape as unescapeLoosely } from "node:querystring";
import { Ollama } from "ollama";
import OpenAI from "openai";
import { Agent, type RequestInit as UndiciInit, fetch as undiciFetch } from "undici";
import type { Settings } from "../plan/cell.js";
import { UsageError } from "../util/errors.js";
import { clip, MIB, parseJson } from "../util/text.js";
import { VERSION } from "../util/version.js";
import { LONGEST_TIMER_MS, within } from "../util/wait.js";
import type { Limits } from "../wire/link.js";
import { type Address, urlOf } from "../wire/request.js";

type Fetch = typeof globalThis.fetch;

/** Bounds questions about a server, never a generation. */
const CONTROL_TIMEOUT_S = 20;

// Without keep-alive no idle connection holds a server's thread during a round.
const dispatcher = new Agent({ pipelining: 0, maxResponseSize: 32 * MIB });

export function addressOf(settings: Pick<Settings, "headers" | "api_key_env">, root: string): Address {
  const url = new URL(root);
  // A compressing proxy would hold tokens back.
  const headers: Record<string, string> = {
    "user-agent": `streambench/${VERSION}`,
    "accept-encoding": "identity",
  };
  if (url.username || url.password) {
    const credentials = `${unescapeLoosely(url.username)}:${unescapeLoosely(url.password)}`;
    headers.authorization = `Basic ${Buffer.from(credentials).toString("base64")}`;
    url.username = url.password = "";
  }
  if (settings.api_key_env) headers.authorization = `Bearer ${apiKey(settings.api_key_env)}`;
  for (const [name, value] of Object.entries(settings.headers)) headers[name.toLowerCase()] = value;
  return { url, headers };
}

function apiKey(variable: string): string {
  const key = process.env[variable]?.trim();
  if (key && /^[\x20-\x7e]+$/.test(key)) return key;
  const fault = key ? "holds a character that HTTP cannot carry" : "is not set";
  throw new UsageError(`api_key_env names ${variable}, which ${fault}. Export the API key in it.`);
}

/** The SDKs, set up for one server, with retries off. */
export class Control {
  private openaiClient: OpenAI | undefined;

  constructor(
    readonly address: Address,
    readonly fetch: Fetch,
  ) {}

  /** For calls outside the timed path. */
  static for(address: Address, settings: Limits, signal: AbortSignal): Control {
    const timeoutS = Math.max(2, Math.min(CONTROL_TIMEOUT_S, settings.idle_timeout_s, settings.timeout_s));
    return new Control(address, async (url, init) => {
      signal.throwIfAborted();
      const stopper = new AbortController();
      const asking = fetchWhole(String(url), { ...(init as UndiciInit), signal: stopper.signal });
      const reply = await within(timeoutS, asking, signal);
      if (reply) return reply;
      stopper.abort();
      signal.throwIfAborted();
      throw new Error(`no answer in ${timeoutS} s`);
    });
  }

  get openai(): OpenAI {
    this.openaiClient ??= new OpenAI({
      baseURL: urlOf(this.address, "/v1").href.replace(/\?.*/, ""),
      defaultQuery: Object.fromEntries(this.address.url.searchParams),
      // Spelled out, or the SDK would send this server the user's OpenAI credentials.
      apiKey: "unused",
      organization: null,
      project: null,
      defaultHeaders: { authorization: null, ...this.address.headers },
      maxRetries: 0,
      timeout: LONGEST_TIMER_MS,
      logLevel: "off",
      fetch: this.fetch,
    });
    return this.openaiClient;
  }

  get ollama(): Ollama {
    const host = urlOf(this.address, "").href.replace(/\?.*/, "");
    return new Ollama({ host, headers: this.address.headers, fetch: this.fetch });
  }

  /** The status of a GET. Rejects when the server cannot be reached. */
  async status(path: string): Promise<number> {
    return (await this.fetch(urlOf(this.address, path), { headers: this.address.headers })).status;
  }

  /** A GET outside `/v1`, such as a version. */
  get(path: string): Promise<unknown> {
    return this.openai.get(urlOf(this.address, path).href);
  }
}

async function fetchWhole(url: string, init: UndiciInit): Promise<Response> {
  const reply = await undiciFetch(url, { ...init, dispatcher });
  const body = await reply.text();
  // The ollama SDK prints to stdout about an error that is not JSON.
  const content = reply.ok ? body : JSON.stringify({ ...(parseJson(body) ?? { error: clip(body, 200) }) });
  return new Response(content || null, {
    status: reply.status,
    headers: { "content-type": "application/json" },
  });
}

/** For a call that a server may lack, which never stops a run. */
export const optional = <Result>(call: Promise<Result>): Promise<Result | undefined> =>
  call.catch(() => undefined);
