import { normal } from "../util/random.js";
import { argumentPieces, mixedHash, type SimTool } from "./answer.js";
import type { SimModel } from "./models.js";
import type { Fault, SimOptions } from "./options.js";
import type { SimPrompt } from "./tokenizer.js";

// Where a request sets no limit, the model stops here rather than at the end of its context.
const NATURAL_ANSWER_TOKENS = 128;

interface PlannedOutput {
  reasoningTokens: number;
  answerTokens: number;
  finishReason: "stop" | "length" | "tool_calls";
  /** It takes the answer's place. Each piece of its arguments is a token. */
  call?: { name: string; pieces: string[]; isHeld: boolean };
}

export interface SimCall {
  name: string;
  arguments: string;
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

/** How far a job has got. */
export interface JobState {
  readonly job: Job;
  readonly fault: Fault | null;
  readonly started: number | null;
  readonly cachedTokens: number;
  readonly tokens: number;
  readonly firstGenerated: number;
  readonly lastGenerated: number;
  /** As far as it has been generated. */
  readonly call: SimCall | undefined;
}

/** How one protocol spells a reply. */
export interface ReplyFormat {
  contentType: string;
  /** Tokens stand for sound, and `whole` gives the body itself. */
  isAudio?: boolean;
  /** Whether the headers go out ahead of the queue and the prefill, or with the first token. */
  earlyHeaders: boolean;
  chunk(text: string, isReasoning: boolean, state: JobState): string;
  /** A piece of the call's arguments, or all of them. */
  callChunk?(piece: string, isFirst: boolean, state: JobState): string;
  end(state: JobState): string;
  error(message: string): string;
  errorBody(message: string, status: number): unknown;
  garbage: string;
  whole(answer: string, reasoning: string, state: JobState): unknown;
}

interface OutputLimits {
  maxTokens: number | undefined;
  thinking: boolean;
  /** Tokens that must come before the model may stop by itself. */
  minTokens: number;
  /** Tokens for which the context has room. */
  room: number;
  /** The model calls one of them, if it has any. */
  tools?: SimTool[];
  holdsCalls?: boolean;
}

/** Where the model stops by itself. Like the answer's words, it depends on the prompt alone. */
function naturalLength({ stop_after, stop_spread }: SimOptions, { seed }: SimPrompt): number {
  let draws = 0;
  const factor = Math.exp(stop_spread * normal(() => mixedHash(~seed, --draws) / 2 ** 32));
  return Math.max(1, Math.round((stop_after ?? NATURAL_ANSWER_TOKENS) * factor));
}

export function planOutput(options: SimOptions, prompt: SimPrompt, limits: OutputLimits): PlannedOutput {
  const { maxTokens, thinking, minTokens, room, tools = [] } = limits;
  const limit = Math.min(maxTokens ?? room, room);
  const reasoning = thinking ? options.reasoning_tokens : 0;
  const stops = options.stop_after !== null || options.stop_spread > 0 || maxTokens === undefined;
  const tool = tools[mixedHash(prompt.seed, 0) % tools.length];
  const call = tool && {
    name: tool.name,
    pieces: argumentPieces(tool, prompt.seed),
    isHeld: limits.holdsCalls ?? options.held_calls,
  };
  const answer = call?.pieces.length ?? (stops ? naturalLength(options, prompt) : Number.POSITIVE_INFINITY);
  const natural = Math.max(reasoning + answer, call ? 0 : minTokens);
  const total = Math.min(natural, limit);
  const reasoningTokens = Math.min(reasoning, total);
  const finishReason = natural >= limit ? "length" : call ? "tool_calls" : "stop";
  return { reasoningTokens, answerTokens: total - reasoningTokens, finishReason, call };
}

export const finishOf = ({ tokens, job }: JobState): PlannedOutput["finishReason"] =>
  tokens === 0 ? "stop" : job.output.finishReason;
