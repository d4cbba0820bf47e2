import { mixedHash, wordAfter } from "./answer.js";
import type { ReplyFormat } from "./job.js";
import type { SimOptions } from "./options.js";
import { HttpError } from "./reply.js";
import type { SimPrompt } from "./tokenizer.js";

const MAX_TOP = 20;

interface TopToken {
  token: string;
  logprob: number;
}

/**
 * What may follow a prompt: each word is half as likely as the one before. Where the model diverges, the first two
 * change places, which is a KL divergence of ln(2) / 4.
 */
export function topTokens({ divergence }: SimOptions, { seed }: SimPrompt, count: number): TopToken[] {
  if (count > MAX_TOP) throw new HttpError(400, `at most ${MAX_TOP} logprobs can be asked for`);
  const diverges = mixedHash(seed, -7) / 2 ** 32 < divergence;
  return Array.from({ length: count }, (_, rank) => ({
    token: wordAfter(seed, diverges && rank < 2 ? 1 - rank : rank),
    logprob: -(rank + 1) * Math.LN2,
  }));
}

/** Has `add` put the list into the format's whole replies of one token. */
export function withTopTokens(
  format: ReplyFormat,
  top: TopToken[],
  add: (reply: Record<string, unknown>) => object,
): void {
  const whole = format.whole.bind(format);
  format.whole = (answer, reasoning, state) =>
    state.tokens === 1
      ? add(whole(top[0]?.token ?? answer, reasoning, state) as Record<string, unknown>)
      : whole(answer, reasoning, state);
}
