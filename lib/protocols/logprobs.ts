import type { FidelityLine } from "../schema/fidelity.js";
import { countOf } from "../util/collections.js";
import { unlessThrown } from "../util/errors.js";
import { record, records } from "../util/loose.js";

/** The most that Ollama gives, and vLLM by default. */
export const TOP_TOKENS = 20;

export interface TopToken {
  token: string;
  logprob: number;
}

/** How a kind of server tells what it may say next. */
export interface Logprobs {
  /** Added to a raw request for one token. */
  fields: Record<string, unknown>;
  /** In their place, for a server that refuses so long a list. */
  fewerFields?: Record<string, unknown>;
  /** The likeliest tokens at the reply's first position; empty if it has none. */
  read(payload: Record<string, unknown>): TopToken[];
}

/** By their bytes where those are given: llama.cpp cuts a token's text at a split character, so that two read alike. */
export const listedTokens = (positions: unknown): TopToken[] =>
  records(records(positions)[0]?.top_logprobs).map(({ token, bytes, logprob }) => ({
    token: Array.isArray(bytes) ? Buffer.from(bytes).toString() : String(token ?? ""),
    logprob: logprob as number,
  }));

/** llama.cpp lists tokens as in a chat reply; vLLM and SGLang map their texts. */
export const completionLogprobs: Logprobs = {
  fields: { logprobs: TOP_TOKENS },
  // The most that OpenAI allows.
  fewerFields: { logprobs: 5 },
  read(payload) {
    const { content, top_logprobs } = record(records(payload.choices)[0]?.logprobs);
    const mapped = Object.entries(records(top_logprobs)[0] ?? {});
    return content
      ? listedTokens(content)
      : mapped.map(([token, logprob]) => ({ token, logprob: logprob as number }));
  },
};

/** Its characters, taken as bytes, can be a stretch of UTF-8. */
function mayBeBytes(token: string): boolean {
  if (!/^[\p{ASCII}\x80-\xff]*$/u.test(token) || /^\p{ASCII}*$/u.test(token)) return false;
  const bytes = Buffer.from(token.replace(/^[\x80-\xbf]{1,3}/, ""), "latin1");
  return (
    unlessThrown(() => new TextDecoder("utf-8", { fatal: true }).decode(bytes, { stream: true })) !==
    undefined
  );
}

/** SGLang spells part of a character in Latin-1, where it reads like a letter. Only the reply's text shows a real one. */
export const latin1Logprobs: Logprobs = {
  ...completionLogprobs,
  read(payload) {
    const { text, logprobs } = records(payload.choices)[0] ?? {};
    const isPart = (token: string): boolean =>
      !record(logprobs).content && token !== text && mayBeBytes(token);
    return completionLogprobs
      .read(payload)
      .map((top) => (isPart(top.token) ? { ...top, token: "\uFFFD" } : top));
  },
};

/** Servers spell these differently, or not at all: parts of characters, and tokens such as the end of a text. */
const UNMATCHABLE = /^$|\uFFFD|^bytes:|^<[|｜].*[|｜]>$|^<\/?(s|[be]os|unk|pad|(start|end)_of_turn)>$/;
export const isMatchable = (token: string): boolean => !UNMATCHABLE.test(token);

/** Likeliest first, and of equals the one that the server chose. Tokens that read alike cannot be matched. */
export function ranked(top: TopToken[], chosen: string): Pick<FidelityLine, "tokens" | "logprobs"> {
  const sorted = top
    .filter(({ logprob }) => Number.isFinite(logprob))
    .sort((a, b) => b.logprob - a.logprob || Number(b.token === chosen) - Number(a.token === chosen))
    .slice(0, TOP_TOKENS);
  const isAlone = (token: string): boolean => countOf(sorted, (each) => each.token === token) === 1;
  return {
    tokens: sorted.map(({ token }) => (isMatchable(token) && isAlone(token) ? token : null)),
    logprobs: sorted.map(({ logprob }) => logprob),
  };
}
