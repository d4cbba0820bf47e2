import { mean, sum } from "simple-statistics";
import type { RoundLine } from "../schema/round-line.js";
import type { StreamLine } from "../schema/stream-line.js";
import { type Counter, countTokens, countTolerance } from "../util/tokens.js";
import type { Prompt } from "../workload/prompt.js";
import { MESSAGE_TOKENS, type Request } from "../workload/request.js";

/** A server that miscounts does so throughout, so a few prompts tell. */
const [MOST_PROMPTS, MOST_CHARS] = [8, 200_000];

/** A prompt with the server's count of it. */
export interface CountedPrompt {
  messages: Prompt;
  tokens: number;
}

/** Holds the server's counts of a round's first prompts against the Counter's. */
export class PromptCheck {
  private readonly sample: CountedPrompt[] = [];
  private chars = 0;

  /** `known` shows what the chat template adds. Without it, a count can only be found too low. */
  constructor(
    private readonly counter: Counter,
    private readonly known: CountedPrompt | undefined,
  ) {}

  add(
    { ok, prompt_tokens, prompt_chars, prefix_cache, context_depth }: StreamLine,
    { messages, tools, fields }: Request,
  ): void {
    // Where hits are asked for, a server may count only what it computed. A template may cut the reasoning from replies.
    const isPlain =
      prefix_cache === "defeat" &&
      !context_depth &&
      !(tools ?? fields) &&
      messages.every(({ role, parts }) => role !== "assistant" && !parts);
    if (!ok || !prompt_tokens || !isPlain || this.sample.length >= MOST_PROMPTS || this.chars > MOST_CHARS)
      return;
    this.sample.push({ messages, tokens: prompt_tokens });
    this.chars += prompt_chars;
  }

  async figures(): Promise<
    Pick<RoundLine, "prompts_checked" | "prompts_miscounted" | "prompt_excess_tokens">
  > {
    const { known, sample } = this;
    const template = known ? await this.beyondText(known) : Number.POSITIVE_INFINITY;
    const excesses: number[] = [];
    for (const prompt of sample) {
      const added = await this.beyondText(prompt);
      const further = prompt.messages.length - (known?.messages.length ?? 0);
      // A system message takes the place of the template's own.
      const [least, most] = further === 0 ? [template, template] : [0, template + further * MESSAGE_TOKENS];
      const excess = added - Math.min(most, Math.max(least, added));
      if (Math.abs(excess) > countTolerance(prompt.tokens - excess)) excesses.push(excess);
    }
    return {
      prompts_checked: sample.length,
      prompts_miscounted: excesses.length,
      prompt_excess_tokens: excesses.length > 0 ? Math.round(mean(excesses)) : null,
    };
  }

  private async beyondText({ messages, tokens }: CountedPrompt): Promise<number> {
    const counts = await Promise.all(messages.map(({ content }) => countTokens(this.counter, content)));
    return tokens - sum(counts);
  }
}
