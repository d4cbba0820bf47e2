import type { Format, Output, Progress } from "../job.js";

export interface OpenAiReply {
  id: string;
  model: string;
  chat: boolean;
  promptTokens: number;
  output: Output;
  includeUsage: boolean;
  continuousUsage: boolean;
}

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
export class OpenAiFormat implements Format {
  readonly contentType = "text/event-stream; charset=utf-8";
  readonly earlyHeaders = true;
  readonly garbage = 'data: {"choices":[{"index":<simulated garbage>\n\n';
  private readonly reply: OpenAiReply;
  private readonly created = Math.floor(Date.now() / 1000);
  private readonly eventStart: string;
  private roleSent = false;

  constructor(reply: OpenAiReply) {
    this.reply = reply;
    const envelope = this.envelope(reply.chat ? "chat.completion.chunk" : "text_completion");
    // join gives a flat string; a template's pieces would be walked again for every token.
    this.eventStart = ["data: ", JSON.stringify(envelope).slice(0, -1), ',"choices":['].join("");
  }

  chunk(text: string, isReasoning: boolean, progress: Progress): string {
    const { output } = this.reply;
    const isLast = progress.tokens === output.reasoningTokens + output.answerTokens;
    const field = isReasoning ? "reasoning" : "content";
    return (
      this.role(progress) + this.event(field, text, isLast ? `"${output.finishReason}"` : "null", progress)
    );
  }

  end(progress: Progress): string {
    const finish =
      progress.tokens === 0 ? this.role(progress) + this.event("content", "", '"stop"', progress) : "";
    const usage = this.reply.includeUsage && this.usage(progress);
    return `${finish}${usage ? `${this.eventStart}],"usage":${JSON.stringify(usage)}}\n\n` : ""}${DONE}`;
  }

  error(message: string): string {
    return `data: ${JSON.stringify(this.errorBody(message))}\n\n${DONE}`;
  }

  errorBody(message: string): unknown {
    return openAiError(message, 500);
  }

  whole(answer: string, reasoning: string, progress: Progress): unknown {
    const { chat, output } = this.reply;
    const content = chat
      ? { message: { role: "assistant", content: answer, reasoning: reasoning || null } }
      : { text: answer };
    const finish_reason = progress.tokens === 0 ? "stop" : output.finishReason;
    return {
      ...this.envelope(chat ? "chat.completion" : "text_completion"),
      choices: [{ index: 0, ...content, logprobs: null, finish_reason }],
      usage: this.usage(progress),
    };
  }

  private envelope(object: string) {
    return { id: this.reply.id, object, created: this.created, model: this.reply.model };
  }

  private role(progress: Progress): string {
    if (this.roleSent || !this.reply.chat) return "";
    this.roleSent = true;
    const choice =
      '{"index":0,"delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null}';
    return `${this.eventStart}${choice}]${this.runningUsage(0, progress)}}\n\n`;
  }

  private event(field: string, text: string, finishJson: string, progress: Progress): string {
    const content = this.reply.chat ? `"delta":{"${field}":"${text}"}` : `"text":"${text}"`;
    const usage = this.runningUsage(progress.tokens, progress);
    return `${this.eventStart}{"index":0,${content},"logprobs":null,"finish_reason":${finishJson}}]${usage}}\n\n`;
  }

  private runningUsage(tokens: number, { fault }: Progress): string {
    const { continuousUsage, promptTokens } = this.reply;
    if (!continuousUsage || fault === "no_usage") return "";
    return `,"usage":{"prompt_tokens":${promptTokens},"total_tokens":${promptTokens + tokens},"completion_tokens":${tokens}}`;
  }

  private usage({ tokens, cachedTokens, fault }: Progress) {
    if (fault === "no_usage") return undefined;
    const { promptTokens } = this.reply;
    return {
      prompt_tokens: promptTokens,
      total_tokens: promptTokens + tokens,
      completion_tokens: tokens,
      prompt_tokens_details: { cached_tokens: cachedTokens },
    };
  }
}
