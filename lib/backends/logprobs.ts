import type { FidelityLine } from "../schema/fidelity.js";
import { countOf } from "../util/collections.js";
import { record, records } from "./loose.js";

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
  read(payload) {
    const { content, top_logprobs } = record(records(payload.choices)[0]?.logprobs);
    const mapped = Object.entries(records(top_logprobs)[0] ?? {});
    return content
      ? listedTokens(content)
      : mapped.map(([token, logprob]) => ({ token, logprob: logprob as number }));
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
