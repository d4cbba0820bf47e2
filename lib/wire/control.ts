import { once } from "node:events";
import http, { type IncomingMessage } from "node:http";
import { pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import { errorText } from "../util/loose.js";
import { onDemand } from "../util/on-demand.js";
import { clip, MIB, parseJson } from "../util/text.js";
import { isSecure } from "../util/url.js";
import { within } from "../util/wait.js";
import type { Limits } from "./link.js";
import { type Address, urlOf } from "./request.js";

/** Bounds questions about a server, never a generation. */
const CONTROL_TIMEOUT_S = 20;

const MAX_ANSWER_MIB = 32;
const MAX_REDIRECTS = 5;

const https = onDemand<typeof import("node:https")>("node:https");

type Question = { method?: string; headers: Record<string, string>; body?: string };
type Ask = (url: URL, question: Question) => Promise<{ status: number; text: string; retryAfter?: string }>;

export class HttpError extends Error {
  constructor(
    readonly status: number,
    words: string,
    readonly retryAfter?: string,
  ) {
    super(`HTTP ${status}: ${words}`);
  }
}

/** Questions to one server. */
export class Control {
  private constructor(
    readonly address: Address,
    private readonly ask: Ask,
  ) {}

  /** For calls outside the timed path. */
  static for(address: Address, settings: Limits, signal: AbortSignal, mostS = CONTROL_TIMEOUT_S): Control {
    const timeoutS = Math.max(2, Math.min(mostS, settings.idle_timeout_s, settings.timeout_s));
    const ask: Ask = async (url, question) => {
      signal.throwIfAborted();
      const stopper = new AbortController();
      const answer = await within(timeoutS, askWhole(url, question, stopper.signal), signal);
      if (answer) return answer;
      stopper.abort();
      signal.throwIfAborted();
      throw new Error(`no answer in ${timeoutS} s`);
    };
    return new Control(address, ask);
  }

  /** The status of a GET. Rejects when the server cannot be reached. */
  async status(path: string): Promise<number> {
    return (await this.ask(urlOf(this.address, path), { headers: this.address.headers })).status;
  }

  /** The JSON at a path below the server's root. Rejects unless the server gives it. */
  get(path: string): Promise<unknown> {
    return this.json(path, { headers: this.address.headers });
  }

  text(path: string): Promise<string> {
    return this.answer(path, { headers: this.address.headers });
  }

  post(path: string, body: Record<string, unknown>): Promise<unknown> {
    const headers = { "content-type": "application/json", ...this.address.headers };
    return this.json(path, { method: "POST", headers, body: JSON.stringify(body) });
  }

  private async json(path: string, question: Question): Promise<unknown> {
    return parseJson(await this.answer(path, question));
  }

  private async answer(path: string, question: Question): Promise<string> {
    const { status, text, retryAfter } = await this.ask(urlOf(this.address, path), question);
    if (status < 300) return text;
    throw new HttpError(status, errorText(parseJson(text) ?? clip(text, 200)), retryAfter);
  }
}

/** Not through `fetch`, which refuses some ports and takes a second of CPU to load. No idle connection outlives it. */
async function askWhole(url: URL, question: Question, signal?: AbortSignal, redirects = 0): ReturnType<Ask> {
  const { body, ...options } = question;
  const request = (isSecure(url) ? https() : http).request(url, {
    ...options,
    agent: false,
    signal,
  });
  const [reply] = (await once(request.on("error", () => {}).end(body), "response")) as [IncomingMessage];
  const { location, "content-encoding": encoding } = reply.headers;
  const next =
    location && Math.floor((reply.statusCode ?? 0) / 100) === 3 ? new URL(location, url) : undefined;
  // The headers hold a key, which must go to no other server.
  if (next?.origin === url.origin && redirects < MAX_REDIRECTS) {
    reply.destroy();
    return askWhole(next, question, signal, redirects + 1);
  }
  let text = "";
  for await (const piece of (encoding === "gzip"
    ? pipeline(reply, createGunzip(), () => {})
    : reply
  ).setEncoding("utf8")) {
    text += piece;
    if (text.length > MAX_ANSWER_MIB * MIB) throw new Error(`the answer is over ${MAX_ANSWER_MIB} MiB`);
  }
  return { status: reply.statusCode ?? 0, text, retryAfter: reply.headers["retry-after"] };
}

/** For a call that a server may lack, which never stops a run. */
export const optional = <Result>(call: Promise<Result>): Promise<Result | undefined> =>
  call.catch(() => undefined);
