import type { Generation } from "./generation.js";
import type { SimModel } from "./models.js";
import type { SimOptions } from "./options.js";
import type { SimPrompt } from "./tokenizer.js";

// Where a request sets no limit, the model stops here rather than at the end of its context.
const NATURAL_ANSWER_TOKENS = 128;

interface PlannedOutput {
  reasoningTokens: number;
  answerTokens: number;
  finishReason: "stop" | "length";
}

/** A request to generate, whatever protocol it came in. */
export interface Job {
  path: string;
  received: number;
  model: SimModel;
  prompt: SimPrompt;
  output: PlannedOutput;
  stream: boolean;
  format: ReplyFormat;
  onEnd?(): void;
}

/** How one protocol spells a reply. */
export interface ReplyFormat {
  contentType: string;
  /** Tokens stand for sound, and `whole` gives the body itself. */
  isAudio?: boolean;
  /** Whether the headers go out ahead of the queue and the prefill, or with the first token. */
  earlyHeaders: boolean;
  chunk(text: string, isReasoning: boolean, state: Generation): string;
  end(state: Generation): string;
  error(message: string): string;
  errorBody(message: string, status: number): unknown;
  garbage: string;
  whole(answer: string, reasoning: string, state: Generation): unknown;
}

interface OutputLimits {
  maxTokens: number | undefined;
  thinking: boolean;
  /** Tokens that must come before the model may stop by itself. */
  minTokens: number;
  /** Tokens for which the context has room. */
  room: number;
}

export function planOutput(options: SimOptions, limits: OutputLimits): PlannedOutput {
  const { maxTokens, thinking, minTokens, room } = limits;
  const limit = Math.min(maxTokens ?? room, room);
  const reasoning = thinking ? options.reasoning_tokens : 0;
  const answer =
    options.stop_after ?? (maxTokens === undefined ? NATURAL_ANSWER_TOKENS : Number.POSITIVE_INFINITY);
  const natural = Math.max(reasoning + answer, minTokens);
  const total = Math.min(natural, limit);
  const reasoningTokens = Math.min(reasoning, total);
  const finishReason = natural < limit ? "stop" : "length";
  return { reasoningTokens, answerTokens: total - reasoningTokens, finishReason };
}
