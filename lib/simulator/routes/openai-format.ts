import { finishOf, type JobState, type ReplyFormat } from "../job.js";

/** Whether a stream tells its token counts: never, at its end, or in every event too. */
type Usage = "none" | "final" | "continuous";

const ERROR_TYPES: Record<number, string> = {
  404: "NotFoundError",
  500: "InternalServerError",
  503: "ServiceUnavailableError",
};
const DONE = "data: [DONE]\n\n";

export function openAiError(message: string, status: number): unknown {
  return { error: { message, type: ERROR_TYPES[status] ?? "BadRequestError", param: null, code: status } };
}

/** Replies as vLLM spells them. Events are joined from strings, which costs far less than JSON.stringify. */
export class OpenAiFormat implements ReplyFormat {
  readonly contentType = "text/event-stream; charset=utf-8";
  readonly earlyHeaders = true;
  readonly garbage = 'data: {"choices":[{"index":<simulated garbage>\n\n';
  readonly errorBody = openAiError;
  private readonly created = Math.floor(Date.now() / 1000);
  private readonly eventStart: string;
  private roleSent = false;

  constructor(
    private readonly id: string,
    private readonly model: string,
    private readonly chat: boolean,
    private readonly counts: Usage,
  ) {
    const envelope = this.envelope(chat ? "chat.completion.chunk" : "text_completion");
    // join gives a flat string; a template's pieces would be walked again for every token.
    this.eventStart = ["data: ", JSON.stringify(envelope).slice(0, -1), ',"choices":['].join("");
  }

  chunk(text: string, isReasoning: boolean, state: JobState): string {
    const field = isReasoning ? "reasoning" : "content";
    return (
      this.role(state) + this.event(this.chat ? `"delta":{"${field}":"${text}"}` : `"text":"${text}"`, state)
    );
  }

  callChunk(piece: string, isFirst: boolean, state: JobState): string {
    const call = isFirst ? this.callOf(state, piece) : { function: { arguments: piece } };
    return (
      this.role(state) +
      this.event(`"delta":${JSON.stringify({ tool_calls: [{ index: 0, ...call }] })}`, state)
    );
  }

  end(state: JobState): string {
    const finish = state.tokens === 0 ? this.chunk("", false, state) : "";
    const usage = this.counts !== "none" && this.usage(state);
    return `${finish}${usage ? `${this.eventStart}],"usage":${JSON.stringify(usage)}}\n\n` : ""}${DONE}`;
  }

  error(message: string): string {
    return `data: ${JSON.stringify(openAiError(message, 500))}\n\n${DONE}`;
  }

  whole(answer: string, reasoning: string, state: JobState): unknown {
    const tool_calls = state.call && [this.callOf(state, state.call.arguments)];
    const content = this.chat
      ? { message: { role: "assistant", content: answer, reasoning: reasoning || null, tool_calls } }
      : { text: answer };
    const finish_reason = finishOf(state);
    return {
      ...this.envelope(this.chat ? "chat.completion" : "text_completion"),
      choices: [{ index: 0, ...content, logprobs: null, finish_reason }],
      usage: this.usage(state),
    };
  }

  private envelope(object: string) {
    return { id: this.id, object, created: this.created, model: this.model };
  }

  private role(state: JobState): string {
    if (this.roleSent || !this.chat) return "";
    this.roleSent = true;
    const choice =
      '{"index":0,"delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null}';
    return `${this.eventStart}${choice}]${this.runningUsage(0, state)}}\n\n`;
  }

  private callOf({ call }: JobState, json: string): object {
    return { id: `call-${this.id}`, type: "function", function: { name: call?.name, arguments: json } };
  }

  private event(content: string, state: JobState): string {
    const { reasoningTokens, answerTokens } = state.job.output;
    const isLast = state.tokens === 0 || state.tokens === reasoningTokens + answerTokens;
    const finishJson = isLast ? `"${finishOf(state)}"` : "null";
    const usage = this.runningUsage(state.tokens, state);
    return `${this.eventStart}{"index":0,${content},"logprobs":null,"finish_reason":${finishJson}}]${usage}}\n\n`;
  }

  private runningUsage(tokens: number, { fault, job }: JobState): string {
    const promptTokens = job.prompt.tokens;
    if (this.counts !== "continuous" || fault === "no_usage") return "";
    return `,"usage":{"prompt_tokens":${promptTokens},"total_tokens":${promptTokens + tokens},"completion_tokens":${tokens}}`;
  }

  private usage({ tokens, cachedTokens, fault, job }: JobState) {
    if (fault === "no_usage") return undefined;
    return {
      prompt_tokens: job.prompt.tokens,
      total_tokens: job.prompt.tokens + tokens,
      completion_tokens: tokens,
      prompt_tokens_details: { cached_tokens: cachedTokens },
    };
  }
}
