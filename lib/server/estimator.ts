import { GiveUp } from "../send/failures.js";
import { roughTokens } from "../util/tokens.js";
import { lengthTolerance } from "../workload/context.js";
import { placeOf } from "../workload/conversations.js";
import type { Cost } from "../workload/prose.js";
import { questionOf, Writer } from "../workload/writer.js";

/** A sample has a character for each token of the longest prompt, so that it fits any context, within these bounds. */
const [LEAST_CHARS, MOST_CHARS] = [100, 8000];
const SHORT_WORD = 5;
/** From below, so as not to overflow the server's context. */
const SHARES = [0.9, 1, 1, 1, 1];
/** So much more text must add to a count. */
const TELLING_CHARS = 200;

/** How many more tokens the server counts for this question than for a bare one; 0 where it does not say. */
export type CountQuestion = (question: string) => Promise<number>;

/**
 * Stands in for a Counter. A word costs so much for itself and so much for each character, as the server's counts
 * of short words and of long ones show. Undefined where they show nothing.
 */
export async function estimateCost(
  words: string[],
  longest: number,
  count: CountQuestion,
): Promise<Cost | undefined> {
  async function sampleOf(own: string[]): Promise<{ pieces: number; chars: number; tokens: number }> {
    let text = "";
    for (let at = 0; text.length < Math.min(MOST_CHARS, Math.max(LEAST_CHARS, longest)); at++)
      text += own[Math.floor(placeOf(at) * own.length)] ?? words[at % words.length];
    return { pieces: roughTokens(text), chars: text.length, tokens: await count(questionOf(text)) };
  }
  const short = await sampleOf(words.filter(({ length }) => length <= SHORT_WORD));
  const long = short.tokens > 0 ? await sampleOf(words.filter(({ length }) => length > SHORT_WORD)) : short;
  if (long.tokens <= 0) return undefined;
  const slope =
    (long.tokens * short.pieces - short.tokens * long.pieces) /
    (long.chars * short.pieces - short.chars * long.pieces);
  const total = (name: keyof typeof short): number => short[name] + long[name];
  const aChar = Math.min(Math.max(0, slope || 0), total("tokens") / total("chars"));
  const aPiece = (total("tokens") - aChar * total("chars")) / total("pieces");
  return (word) => aPiece * roughTokens(word) + aChar * word.length;
}

/** For questions of one length. Each then holds the same sentences, from a start of its own, so one count serves all. */
export async function fitLength(
  words: string[],
  cost: Cost,
  target: number,
  count: CountQuestion,
): Promise<{ writer: Writer; fits: boolean }> {
  function writerAt(scale: number): Writer {
    const scaled: Cost = (word) => scale * cost(word);
    let left = new Writer([], scaled).roomIn(target);
    const end = words.findIndex((word) => {
      left -= scaled(word);
      return left < -0.5;
    });
    return new Writer(end < 0 ? words : words.slice(0, Math.max(1, end)), scaled);
  }
  let scale = 1;
  let last = { chars: 0, tokens: 0 };
  let best = { writer: writerAt(scale), miss: Number.POSITIVE_INFINITY };
  for (const share of SHARES) {
    const [writer, asked] = [writerAt(scale), Math.ceil(share * target)];
    const question = writer.question(asked, writer.prose.from(0));
    const tokens = await count(question);
    if (tokens <= 0) break;
    if (question.length > last.chars + TELLING_CHARS && tokens <= last.tokens)
      throw new GiveUp(
        "cell",
        "the server cuts prompts off short of their length. Raise its context, or lower prompt_length.",
      );
    const miss = Math.abs(tokens - target);
    if (share === 1 && miss < best.miss) best = { writer, miss };
    // The rest of the tolerance is left for the differences between streams.
    if (best.miss <= lengthTolerance(target) / 3) break;
    last = { chars: question.length, tokens };
    scale *= tokens / asked;
  }
  return { writer: best.writer, fits: best.miss <= lengthTolerance(target) };
}
