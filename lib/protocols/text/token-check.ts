import { sumSimple as sum } from "simple-statistics";
import type { TokenCheck } from "../../schema/stream-line.js";
import { countTolerance, possibleTokens, roughTokens, wordsIn } from "../../util/tokens.js";
import type { StreamEvent } from "../protocol.js";
import { firstBurst, longGaps, MATERIAL_S, startsWithReplay, TELLING_CHUNKS, wasHeldBack } from "./pace.js";

/** The share of a stream's tokens that may be misplaced in time, so that a rate is never a tenth off. */
const TOLERANCE = 0.06;
/** The marks around reasoning are counted and not sent. gpt-oss has the most. */
const REASONING_MARKS = 10;
/** How well two times, or a time and a count, must match to bear each other out. */
const MATCH = 0.15;
/** No model decodes faster than this, and then for so little of a reply's time. */
const [REPLAY_TOK_S, REPLAY_SHARE] = [5000, 0.05];

export type Counts = Pick<
  StreamEvent,
  "promptTokens" | "completionTokens" | "reasoningTokens" | "totalTokens" | "cachedTokens"
>;

/** All that is known of a stream that succeeded. */
export interface Evidence {
  tSend: number;
  /** Of the chunks; at least one. */
  times: number[];
  /** When the server first said that it had finished. */
  tFinish: number;
  /** Each chunk's text; null for a tool call. */
  pieces: (string | null)[];
  /** The server's count of all output; undefined if it gave none. */
  tokens: number | undefined;
  /** The Counter's, of all the text and of the first burst's. */
  counted?: { all: number; first: number };
  /** Each chunk's tokens, where each came with the count so far. */
  counts: number[] | null;
  /** Some of the output was reasoning, sent or not. */
  hasReasoning: boolean;
  /** Reasoning tokens that the server counts, and that the reasoning which it sent cannot hold. */
  unsentReasoning: number;
  maxTokens: number | null;
  /** The same, if the server says that it stopped there. */
  limit: number | null;
  /** The most tokens that end a text and are not sent: the end mark, or a stop string. */
  endTokens: number;
  serverDecodeS: number | undefined;
  /** The server says that it drafts tokens, which then come in bursts. */
  speculates: boolean;
  /** How its first tool call came, if it has one. */
  call: "streamed" | "held" | null;
}

export interface Verdict {
  check: TokenCheck;
  /** The tokens that had been made when the first arrived. */
  firstTokens: number | null;
  tLast: number;
  rate: number | null;
}

interface Range {
  least: number;
  most: number;
}

/** All output tokens. Some servers leave the reasoning out of `completion_tokens`, which their total or their text gives away. */
export function outputTokens(
  counts: Counts,
  pieces: Evidence["pieces"],
  maxTokens: number | null,
): Pick<Counts, "completionTokens" | "reasoningTokens"> {
  const { promptTokens, completionTokens: told, reasoningTokens, totalTokens } = counts;
  const beyond = told && promptTokens && totalTokens ? totalTokens - promptTokens - told : 0;
  if (!told) return counts;
  // Some gateways put cached tokens into the total, and not into the prompt's count.
  const isOutput = beyond > 0 && beyond !== counts.cachedTokens && told !== maxTokens;
  if (!reasoningTokens)
    return isOutput ? { completionTokens: told + beyond, reasoningTokens: beyond } : counts;
  const isApart =
    beyond === reasoningTokens ||
    told < reasoningTokens ||
    told + countTolerance(told) < wordsIn(pieces.join(""));
  return { completionTokens: told + (isApart ? reasoningTokens : 0), reasoningTokens };
}

const hasTokenAChunk = (tokens: number, { length: chunks }: number[]): boolean =>
  Math.abs(tokens - chunks) <= countTolerance(tokens);

/** The stream itself vouches for its count: by a running one, or by a chunk for each token and the server's own timings. */
export const needsNoCounter = ({ counts, tokens, times, serverDecodeS }: Evidence): boolean =>
  counts !== null || (tokens !== undefined && serverDecodeS !== undefined && hasTokenAChunk(tokens, times));

/** The counts that the output bears out: by the running count, by the Counter, or else any that a tokenizer could give. */
function fittingCounts({ pieces, times, counted, counts, hasReasoning, limit, endTokens }: Evidence): Range {
  const text = pieces.join("");
  const possible = counted ? { least: counted.all, most: counted.all } : possibleTokens(text);
  if (counts) {
    const [all, slack] = [sum(counts), countTolerance(sum(counts))];
    return { least: Math.max(all, possible.least) - slack, most: all + slack };
  }
  // A replacement character stands for bytes that were no text, and has tokens of its own.
  const slack = countTolerance(possible.least) + 3 * (text.split("\ufffd").length - 1);
  const unsent = (limit === null ? endTokens : 0) + (hasReasoning ? REASONING_MARKS : 0);
  // A model may make a run of one mark token by token, where a tokenizer would join them.
  const most = Math.max(possible.most, times.length) + unsent + slack;
  return { least: possible.least - slack, most };
}

/** The server made no more than it was allowed to, so a Counter that finds more is not the model's. */
const passesLimit = (evidence: Evidence): boolean =>
  !!evidence.counted && fittingCounts(evidence).least > (evidence.maxTokens ?? Number.POSITIVE_INFINITY);

/** For a reply that was not streamed, and so has no times to go by. */
export function isMiscounted(evidence: Evidence): boolean {
  const { tokens, limit, hasReasoning } = evidence;
  if (tokens === undefined) return passesLimit(evidence);
  const { least, most } = fittingCounts(evidence);
  return tokens < least || (tokens > most && tokens !== limit && !hasReasoning);
}

/** Holds a stream's count against its text, its gaps and the server's own time. With no count at all, it goes by chunks. */
export function checkTokens(evidence: Evidence): Verdict {
  const { times, pieces, counts, counted, tSend, serverDecodeS, limit } = evidence;
  const [tFirst, tSent] = [times[0] as number, times.at(-1) as number];
  const isTold = evidence.tokens !== undefined;
  const tokens = evidence.tokens ?? counted?.all ?? times.length;
  const burst = firstBurst(times);
  const sizes = counts ?? (hasTokenAChunk(tokens, times) ? times.map(() => 1) : pieces.map(roughSize));
  let first = tokensInBurst(evidence, sizes, burst, tokens);
  const without = (check: TokenCheck): Verdict => ({
    check,
    firstTokens: first.tokens,
    tLast: tSent,
    rate: null,
  });

  const fitting = fittingCounts(evidence);
  if (isTold ? tokens < fitting.least : passesLimit(evidence)) return without("miscount");
  // The server reached the limit, so it made tokens that no text shows.
  if (!isTold && counted && limit !== null && limit > fitting.most) return without("unclear");
  const isHidden = evidence.unsentReasoning > Math.max(4, TOLERANCE * tokens);
  if (isHidden && !counts) return without("hidden_tokens");
  const isBorneOut = burst < times.length && isNear(tSent - tFirst, serverDecodeS);
  const tLast = isTold ? endOfTokens(evidence, tokens, fitting, sizes, burst, isBorneOut) : tSent;
  if (typeof tLast === "string") return without(tLast);

  // The tokens of a silent tail are in no chunk, so the first has no share of them.
  if (tLast > tSent) {
    const sent = sentOf(tokens, sizes, burst, (tLast - tSent) / (tSent - tFirst));
    first = tokensInBurst(evidence, sizes, burst, sent);
  }
  const [decoded, window] = [tokens - first.tokens, tLast - tFirst];
  const rate = decoded / window;
  if (cameAtOnce(decoded, window, tLast - tSend, isBorneOut))
    return without(atOnceCheck(tokens, tFirst - tSend));
  const serverRate = serverDecodeS ? tokens / serverDecodeS : Number.POSITIVE_INFINITY;
  if (rate > (1 + MATCH) * serverRate && decoded / serverRate - window > MATERIAL_S) {
    const shown = counted?.all ?? sum(sizes);
    return without(burst === 1 && tokens > (1 + MATCH) * shown ? "hidden_tokens" : "buffered");
  }
  if (!isBorneOut && startsWithReplay(times, tSend, sizes, burst, TOLERANCE)) return without("buffered");
  const beyondText = first.tokens - possibleTokens(pieces.slice(0, burst).join("")).most;
  const hidesFirst =
    times.length >= TELLING_CHUNKS && beyondText > Math.max(TELLING_CHUNKS, TOLERANCE * tokens);
  const isHeld =
    !isBorneOut && !evidence.speculates && wasHeldBack(times, burst, first.tokens, decoded, rate);
  if (first.doubt > TOLERANCE * decoded) return without(isHeld ? "buffered" : "unclear");
  const check =
    isHidden || hidesFirst ? "hidden_tokens" : isHeld ? "buffered" : tLast > tSent ? "silent_tail" : "agrees";
  return { check, firstTokens: first.tokens, tLast, rate };
}

const cameAtOnce = (decoded: number, windowS: number, totalS: number, isBorneOut: boolean): boolean =>
  !(windowS > 0 && decoded > 0) ||
  (decoded / windowS > REPLAY_TOK_S && windowS < REPLAY_SHARE * totalS && !isBorneOut);

/** A few tokens, or those of a short wait, may come together by chance. */
const atOnceCheck = (tokens: number, waitS: number): TokenCheck =>
  tokens >= TELLING_CHUNKS && waitS > MATERIAL_S ? "buffered" : "unclear";

/**
 * The same for a reply with a tool call. A server parses a call and sends neither its marks nor, as a rule, its opening
 * as they are made. So the text cannot be counted, and the last token is at the finish.
 */
export function checkCall(evidence: Evidence): Verdict {
  const { times, pieces, counts, tokens, tSend, tFinish, call } = evidence;
  const [tFirst, burst, opensWithCall] = [times[0] as number, firstBurst(times), pieces[0] === null];
  const isEachSent = call === "streamed" && tokens !== undefined && hasTokenAChunk(tokens, times);
  // llama.cpp's running count ends with the arguments, before the marks that close the call.
  const tLast = (counts ? sum(counts) === tokens : isEachSent) ? (times.at(-1) as number) : tFinish;
  const opening = pieces.slice(0, burst);
  const ofOpening = isEachSent
    ? Math.max(1, tokens - (times.length - burst))
    : Math.max(burst, roughTokens(opening.join("")));
  const firstTokens = counts ? sum(counts.slice(0, burst)) : ofOpening;
  const without = (check: TokenCheck): Verdict => ({
    check,
    firstTokens: counts ? firstTokens : null,
    tLast,
    rate: null,
  });
  if (opensWithCall && call === "held") return without("held_call");
  const made = tokens ?? times.length;
  if (cameAtOnce(made - firstTokens, tLast - tFirst, tLast - tSend, false))
    return without(burst === times.length ? atOnceCheck(made, tFirst - tSend) : "unclear");
  if (tokens === undefined || (opening.includes(null) && !counts && !isEachSent)) return without("unclear");
  if (!counts && evidence.unsentReasoning > Math.max(4, TOLERANCE * tokens)) return without("hidden_tokens");
  return { check: "agrees", firstTokens, tLast, rate: (tokens - firstTokens) / (tLast - tFirst) };
}

const roughSize = (piece: string | null): number => roughTokens(piece ?? "") || 1;

const isNear = (seconds: number, serverS: number | undefined): boolean =>
  serverS !== undefined && Math.abs(seconds - serverS) <= MATCH * serverS + MATERIAL_S / 2;

/** The tokens of the first chunks: as counted, or else their share of all that were `sent`, with that share's error. */
function tokensInBurst(
  { counts, counted }: Evidence,
  sizes: number[],
  burst: number,
  sent: number,
): { tokens: number; doubt: number } {
  const [own, all] = [sum(sizes.slice(0, burst)), sum(sizes)];
  if (counts || hasTokenAChunk(sent, sizes)) return { tokens: counts ? own : burst, doubt: 0 };
  if (counted) return { tokens: counted.first, doubt: 0 };
  const share = own / all;
  const tokens = Math.max(1, Math.round(share * sent));
  const unplaced = Math.min(sent, Math.abs(sent - all));
  return { tokens, doubt: tokens === burst ? 0 : Math.sqrt(unplaced * share * (1 - share)) };
}

/**
 * When the last token was made. Tokens that the text does not hold must fit, at the stream's own pace, into its long
 * gaps or the silence before its finish. Otherwise this says what became of them.
 */
function endOfTokens(
  evidence: Evidence,
  tokens: number,
  { least, most }: Range,
  sizes: number[],
  burst: number,
  isBorneOut: boolean,
): number | TokenCheck {
  const { times, tFinish, tSend, counted, counts, serverDecodeS } = evidence;
  const [tFirst, tSent] = [times[0] as number, times.at(-1) as number];
  const [window, tail] = [tSent - tFirst, tFinish - tSent];
  // Our own limit bears the count out. Past an answer's end, a model makes marks that have no text.
  const isAtLimit = tokens === evidence.limit;
  const sentIf = (silent: number, active: number): number => sentOf(tokens, sizes, burst, silent / active);
  const shown = counted?.all ?? sum(sizes);
  if (tokens <= most) {
    // Even a few silent tokens are a large share of a short reply.
    if ((counted || counts) && isAtLimit && tail > TOLERANCE * window && burst < times.length)
      return Math.abs(sentIf(tail, window) - shown) < tokens - shown ? tFinish : tSent;
    const mayBeSilent =
      isAtLimit &&
      !counted &&
      !counts &&
      !isBorneOut &&
      !hasTokenAChunk(tokens, times) &&
      burst < times.length;
    // Without a count of the text, a slow finish cannot be told from tokens that were made in that time.
    return mayBeSilent && tail > TOLERANCE * window && sentIf(tail, window) >= least ? "unclear" : tSent;
  }
  if (isBorneOut) return isAtLimit ? tSent : "miscount";
  if (burst === times.length) return isAtLimit || evidence.hasReasoning ? "hidden_tokens" : "miscount";
  const fits = (sent: number): boolean => sent <= most && sent >= (1 - MATCH) * least;
  if (fits(sentIf(tail, window))) return tFinish;
  if (isAtLimit) {
    const inner = longGaps(times, sizes);
    if (sentIf(inner, window - inner) <= most) return tSent;
    return fits(sentIf(inner + tail, window - inner)) ? tFinish : "hidden_tokens";
  }
  // Any wait for the first token could hold a small excess, so it speaks only for one that is larger than the text.
  const roomS = serverDecodeS ? serverDecodeS - window : tokens > 2 * shown ? tFirst - tSend + tail : 0;
  return roomS >= (window * (tokens - shown)) / shown / 2 ? "hidden_tokens" : "miscount";
}

/** The tokens that were sent, if the rest were made at the same pace in `silence` times as long as those took. */
const sentOf = (tokens: number, sizes: number[], burst: number, silence: number): number =>
  tokens / (1 + (silence * sum(sizes.slice(burst))) / sum(sizes));
