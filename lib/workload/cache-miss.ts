import type { CacheMissCause } from "../schema/feature-fields.js";
import type { StreamLine } from "../schema/stream-line.js";
import { marker, type Prompt } from "./prompt.js";

// Why a server computed again what it had seen in a session's last request.

/** What a prompt holds of the request before it, in tokens. */
export interface Recurrence {
  /** Of that prompt: its unchanged start, and what recurs behind a change. */
  prefix: number;
  changed: number;
  /** What stands for that reply, and whether it is known to be other than the server made it. */
  reply: number;
  isReplyChanged: boolean;
  /** Which message has the change, where that is known, and whether it is an earlier reply. */
  message?: number;
  isInReply?: boolean;
  /** How far these may be off, where they are estimates. */
  doubt?: number;
}

/** One request, as its server counted it. */
export interface Served {
  recurrence: Recurrence;
  prompt: number;
  cached: number;
  /** Other traffic, or a pause, came between the two requests. */
  wasInterrupted: boolean;
  /** Its prompt opens with a system message, which some chat templates move to the last turn. */
  hasSystem?: boolean;
}

export type Miss = Required<
  Pick<StreamLine, "cache_missed_tokens" | "cache_miss_cause" | "changed_message" | "changed_token">
>;

export interface CacheTraits {
  /** Its cache serves a prefix to the token, and not in blocks. */
  cachesByToken?: boolean;
  /** It leaves the count of cached tokens out where that is 0, just as when it does not count. */
  omitsZeroCached?: boolean;
}

/** Sends a prompt, untimed and for one token. */
type Ask = (messages: Prompt) => Promise<Partial<Pick<StreamLine, "prompt_tokens" | "cached_tokens">>>;

/** A pause in which a server may have forgotten, or served clients that we do not see. */
export const LONG_PAUSE_S = 1;
/** A template opens a reply with a few tokens that a later prompt lacks, and a reply's last token is never cached. */
const EDGE_TOKENS = 16;
/** So many different counts show the size of a server's blocks. Until then, it is taken to be at most the usual largest. */
const [TELLING_COUNTS, USUAL_MOST_BLOCK] = [4, 128];

const gcd = (a: number, b: number): number => (b === 0 ? a : gcd(b, a % b));

/** What one server's counts have shown of its cache. */
export class CacheEvidence {
  /** Whether any reply has had the count. */
  isCounted = false;
  private readonly counts = new Set<number>();
  private divisor: number;
  /** The longest unchanged prefix that it has served. */
  private resumed = 0;
  /** What came of two requests with nothing between. */
  private ofPair: CacheMissCause | undefined;

  constructor(private readonly traits: CacheTraits) {
    this.divisor = traits.cachesByToken ? 1 : 0;
  }

  note(served: Served): void {
    const { recurrence, prompt, cached } = served;
    // A prompt's last token is computed in any case, so such a count is not rounded.
    if (cached > 0 && cached < prompt - 1) {
      this.divisor = gcd(this.divisor, cached);
      if (this.counts.size < TELLING_COUNTS) this.counts.add(cached);
    }
    if (this.shortOf(recurrence.prefix, served) === 0)
      this.resumed = Math.max(this.resumed, Math.min(cached, recurrence.prefix));
  }

  /** More counts, or a pair, could change what `missOf` says of it. */
  isOpen(served: Served): boolean {
    const isShort = recurring(served) - EDGE_TOKENS > served.cached;
    return (this.isCounted && isShort && !this.knowsBlock) || this.needsPair(served);
  }

  needsPair(served: Served): boolean {
    if (this.ofPair) return false;
    if (!this.isCounted) return !!this.traits.omitsZeroCached;
    return served.wasInterrupted && !this.hasResumed(served) && this.isMostlyLost(served);
  }

  /** Two turns of filler, as long as those of `like`, with nothing between. */
  async sendPair(like: Served, ask: Ask): Promise<void> {
    const question = " water".repeat(Math.max(0, recurring(like)));
    const first = like.hasSystem
      ? [
          { role: "system", content: marker() },
          { role: "user", content: question },
        ]
      : [{ role: "user", content: marker() + question }];
    const second = [...first, { role: "assistant", content: "Yes." }, { role: "user", content: "Go on." }];
    const counts = (messages: Prompt): ReturnType<Ask> => ask(messages).catch(() => ({}));
    const { prompt_tokens: prefix } = await counts(first);
    const { prompt_tokens: prompt, cached_tokens: cached } = prefix ? await counts(second) : {};
    this.ofPair = "unknown";
    if (!prefix || !prompt) return;
    const recurrence = { prefix, changed: 0, reply: 0, isReplyChanged: true };
    const served = { recurrence, prompt, cached: cached ?? 0, wasInterrupted: false };
    this.isCounted ||= cached != null;
    this.note(served);
    this.ofPair = this.shortOf(prefix, served) === 0 ? "evicted" : this.lossCause(served);
  }

  /** Undefined without the server's count. */
  missOf(served: Served): Miss | undefined {
    if (!this.isCounted) return undefined;
    const { prefix, message = null } = served.recurrence;
    const tokens = this.shortOf(recurring(served), served);
    const cause =
      tokens === 0 ? null : this.isMostlyLost(served) ? this.lossCause(served) : this.changeCause(served);
    const isChange = cause === "prompt_changed";
    return {
      cache_missed_tokens: tokens,
      cache_miss_cause: cause,
      changed_message: isChange ? message : null,
      changed_token: isChange ? Math.round(prefix) : null,
    };
  }

  private get knowsBlock(): boolean {
    return this.divisor === 1 || this.counts.size >= TELLING_COUNTS;
  }

  /** How many of so many tokens were not served. Rounding down to whole blocks is no miss. */
  private shortOf(tokens: number, { cached, recurrence }: Served): number {
    const block = this.knowsBlock ? this.divisor : gcd(USUAL_MOST_BLOCK, this.divisor || 1);
    const whole = (count: number): number => block * Math.floor(count / block);
    return whole(tokens - EDGE_TOKENS - (recurrence.doubt ?? 0)) > cached ? whole(tokens) - cached : 0;
  }

  /** Most of the miss lies in the unchanged prefix, and so is the server's doing. */
  private isMostlyLost(served: Served): boolean {
    const lost = this.shortOf(served.recurrence.prefix, served);
    return lost > 0 && 2 * lost >= this.shortOf(recurring(served), served);
  }

  /** A model with a sliding window may resume a short prefix and not a long one. */
  private hasResumed({ recurrence }: Served): boolean {
    return this.resumed >= recurrence.prefix / 2;
  }

  private lossCause(served: Served): CacheMissCause {
    if (served.wasInterrupted) return this.hasResumed(served) ? "evicted" : (this.ofPair ?? "unknown");
    return served.cached < served.recurrence.prefix / 2 ? "not_resumed" : "unknown";
  }

  private changeCause({
    recurrence: { prefix, changed, isInReply, isReplyChanged },
    cached,
  }: Served): CacheMissCause {
    if (changed > 0) return isInReply ? "reply_changed" : "prompt_changed";
    // A server that served a part of the reply does cache replies, and found another text from there on.
    return isReplyChanged || cached > prefix ? "reply_changed" : "unknown";
  }
}

const recurring = ({ recurrence: { prefix, changed, reply }, prompt }: Served): number =>
  Math.min(prefix + changed + reply, prompt - 1);

/** Where a file has only counts, the reply is in the next prompt if that has kept the rest and grown. */
export function countedRecurrence(
  last: { tokens: number; output: number },
  tokens: number,
  prefix: number,
  changed = 0,
): Recurrence {
  const isKept = prefix + changed > KEPT_SHARE * last.tokens;
  return {
    prefix,
    changed,
    reply: isKept ? Math.max(0, Math.min(last.output, tokens - last.tokens)) : 0,
    isReplyChanged: true,
  };
}

/** Block ids leave out a prompt's end. */
const KEPT_SHARE = 0.9;
